"""Exports the log as analytics tables and as OpenTelemetry traces.

The rows come from `projections/analytics`. For tables, read `folder.py` first, and then
`queries.py`, which runs SQL over a temporary export. For traces, `spans.py` builds the spans and
`otlp.py` delivers them.
"""
