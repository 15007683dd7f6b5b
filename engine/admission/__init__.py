"""Decides when each model call may start.

Read `controller.py` first. A call is held back by the `pace` that its vendor allows, and by the
`store_limits` that all engines share, whose use is counted in `quotas`. `lines.py` keeps the
waiting calls in order, and `shared_state.py` reads and writes what engines tell each other.
"""
