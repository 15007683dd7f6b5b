"""The engine: it commits commands, carries out the effects that they call for, and recovers runs.

The rules for what an agent does next are in `domain`, and the engine applies them. It reaches the
store, the clock, models, tools and processes through `ports` and `store_port`, so the simulator can
run the same code.

- `runtime` assembles one engine. `commands`, `waits` and `health` are what the API calls.
- `commit` runs decisions and writes their events. Read `commit/writer.py` first.
- `admission` decides when each model call may start.
- `effects` calls models and tools after each commit. A tool is given a `tool_context`.
- `recovery` finds the runs whose engine has died, and other engines' requests for approval.
- `inputs` checks and redacts what is to be stored, and holds the program's models and tools.
- `branches` takes a branch through the record of its source.
- `importing`, `replay` and `erasure` serve the commands `import`, `audit replay` and `erase`.
"""
