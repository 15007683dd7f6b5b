"""Starts other engines, so that agents can run outside the program's own process.

Start with `stations.py`, which starts a station: an engine process for one child. `panes.py` runs a
station in a tmux pane. `cluster.py` runs workers on a Ray cluster.
"""
