"""The decisions: functions that read the state, check a request and emit events.

`context` defines what a decision can read and do. A decision is made for one of three reasons:

- A program or an operator asks for something. See `roots`, `delegation`, `mail`, `control` and
  `external_loop`.
- An effect, such as a model call, has an outcome to record. See `outcomes`, `model_calls` and
  `provider_turn`. A running tool also asks for its waits, in `durable_waits`.
- An agent can take its next step. See `agent_loop`, which uses `model_calls`, `tool_calls`,
  `resources`, `places` and `runs`.

`budgets` holds every budget check. `teams` is built on top of the rest, and can be left for last.
"""
