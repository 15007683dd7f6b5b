name: a time budget ends calls in flight
prompt: Be quick.
budget: {max_seconds: 0.3}
agents:
  root:
    - calls: [subagent: {description: sleeper, prompt: Sleep.}]
  sleeper: [hang: true]
expect:
  error_code: {root: budget_exceeded}
