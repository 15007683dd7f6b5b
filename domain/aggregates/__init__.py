"""The state of an agent, folded from its events, and the rules for which event may come next.

`lifecycle` explains how the state tables work together. `agent` holds the aggregate, and the other
files hold its parts.
"""
