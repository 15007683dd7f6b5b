"""Effects: the work outside the log that agents need, such as model calls and tool calls.

An effect starts only after its intent is committed, and ends by giving the writer a command that
records its outcome. `runner` starts and cancels effects, and `base` defines their interface.

Each kind of effect has a file: `model`, `tool`, `provider`, `hooks`, `approval` and `resource`.
`tool_waits` carries out the waits of a running tool, with `tool_tasks`, `result_order` and
`wait_keys`.
"""
