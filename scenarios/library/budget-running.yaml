name: a finished child no longer counts against max_running
prompt: One at a time.
budget: {max_running: 1}
agents:
  root:
    - calls:
        - subagent: {description: early, prompt: Go.}
        - subagent: {description: refused, prompt: Go.}
    - calls:
        - subagent: {description: late, prompt: Go.}
    - say: Both ran.
  "*": [say: Done.]
expect:
  agents: 3
  hears: {root: [max_running]}
  status: {early: completed, late: completed}
