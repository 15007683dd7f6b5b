"""The engine: it commits commands, carries out the effects that they call for, and recovers runs.

The engine makes no rules of its own, because `domain` makes every decision. It reaches the outside
world only through `ports`, so the simulator can run the same code.

- `runtime` assembles one engine. `commands` and `waits` are what the API calls.
- `commit` runs decisions and writes their events. Read `commit/writer.py` first.
- `effects` calls models and tools after each commit.
- `recovery` finds the runs whose engine has died.
- `inputs` checks and redacts what is to be stored, and holds the program's models and tools.
- `importing`, `replay` and `erasure` serve the commands `import`, `audit replay` and `erase`.
"""
