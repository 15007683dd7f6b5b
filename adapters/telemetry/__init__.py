"""Describes the work of agents in the terms of OpenTelemetry, and reports it as it happens.

Read `conventions.py` first, which names the spans for both the live telemetry and the export of
traces. `live.py` is the engine's `Telemetry`. It opens and ends spans through `live_spans.py`, and
records the metrics of `metrics.py`.
"""
