name: a limit on calls and a queue bind the children that a worker runs
prompt: Ask four.
placement: remote
model_limit: {concurrency: 1}
budget: {max_running: 2, when_full: queue}
agents:
  root:
    - calls:
        - subagent: {description: first, prompt: Go.}
        - subagent: {description: second, prompt: Go.}
        - subagent: {description: third, prompt: Go.}
        - subagent: {description: fourth, prompt: Go.}
    - say: All have answered.
  "*": [say: Done.]
expect:
  status: {root: completed, first: completed, second: completed, third: completed, fourth: completed}
