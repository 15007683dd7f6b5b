"""Recovery: finding the runs whose engine is gone, and taking them over.

Everything that an agent was doing is in the log, and the agent loop continues from any state. So
recovery repairs nothing. It only changes the owner of a run:

1. `recoverer` decides when to look: when a root is opened, when `recover` is called, and once a
   second for the trees that this engine works in or waits on.
2. `orphans` finds the runs whose owner is not alive or has suspended them.
   `adapters/store/leases.py` says how an engine is known to be alive. This step only reads.
3. `orphans.adopt` checks each run again under the write lock, and calls `runs.take_over` in the
   domain. That emits `run.abandoned`, and a `run.started` with a new run id. From this commit on,
   the fence in `decisions/outcomes.py` refuses every outcome from the old owner.
4. In the same transaction, the ordinary agent loop advances the agent. It first waits until the old
   owner's processes, MCP clients and station are released.

What was in progress at the crash is then treated as follows:

- A model call is made again.
- A tool call goes back to the permission gate. It runs again, with the same idempotency key, if its
  tool only reads or is idempotent. Otherwise it finishes with the outcome `unknown`, which the
  model reads (`agent_loop._begin_call`).
- A call that waits for a child stays as it is. The child's run is taken over separately.
- The run of an outside provider ends as `lost`, because Retinue cannot continue another program's
  loop.

An engine skips a run if it lacks the model or a tool, and logs the reason. A run that keeps killing
its engines fails after `Limits.recoveries` crashes without progress.
"""
