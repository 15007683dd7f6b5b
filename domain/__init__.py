"""The rules of Retinue: its events, its aggregates and every decision.

Nothing here does I/O, reads a clock or draws a random number, so the same log always leads to the
same decisions. Each sub-package imports only those below it in this list:

- `decisions`: functions that check a request and emit events. Read `agent_loop` and `delegation`
  first.
- `aggregates`: an agent's state, folded from its events, and the tables of legal transitions.
- `events`: every type of event, and how an event is stored.
- `presets`: the frozen settings that an agent runs under.
- `versions`: what differs between versions of Retinue.
- `values`: the immutable values that events and presets hold.
"""
