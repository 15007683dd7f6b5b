"""Stores other harnesses' logs as events. `adapters/importers` reads their files."""
