"""Recovery: finding the runs whose engine is gone, and taking them over.

Everything that an agent was doing is in the log, and the agent loop continues from any state. So
recovery has no state to rebuild. It gives the run a new owner, and cleans up after the old owner:

1. `recoverer` decides when to look: when a root is opened, when `recover` is called, and once a
   second for the trees that this engine works in or waits on.
2. `orphans` finds the runs whose owner is not alive or has suspended them.
   `adapters/store/leases.py` says how an engine is known to be alive. This step only reads.
3. `orphans.adopt` checks each run again under the write lock, and calls `runs.take_over` in the
   domain. That emits `run.abandoned`, and a `run.started` with a new run id. From this commit on,
   the fence in `decisions/outcomes.py` refuses every outcome from the old owner.
4. The same commit holds the intents to release the old owner's processes, MCP clients and station,
   and to check the worktree. These are ordinary effects, which run after the commit.
   `adapters/host/processes.py` says how the processes are found and ended.
5. Once those effects have ended, the ordinary agent loop continues the work.

The agent loop treats what was in progress at the crash as follows:

- A model call is made again.
- A call of a tool that only reads, or is idempotent, passes the permission gate again. If the
  verdict is "allow", the tool runs again with the same idempotency key.
- Any other tool call finishes with the outcome `unknown`, which the model reads. The tool is not
  run again (`agent_loop._begin_call` and `permissions.may_start`).
- A call that waits for a child stays as it is. The child's run is taken over separately.

An engine skips a run if it lacks the model or a tool, and logs the reason. Two kinds of run end at
the takeover. The run of an outside provider ends as `lost`, because Retinue cannot continue another
program's loop. A run that keeps killing its engines fails after more than `Limits.recoveries`
crashes without progress.
"""
