"""Builds a running engine from a store and options, by connecting the engine to its adapters.

Read `wiring.py` first: it defines `retinue.open`. `options.py` and `project_files.py` gather the
settings. `station.py` and `worker.py` run the engines that have a process of their own.
"""
