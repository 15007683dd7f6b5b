"""Builds a running engine from a store and options, by connecting the engine to its adapters.

Read `wiring.py` first: it defines `retinue.open`. `settings.py` works out an engine's settings
from `options.py` and `project_files.py`. `station.py` and `worker.py` run the engines that have a
process of their own.
"""
