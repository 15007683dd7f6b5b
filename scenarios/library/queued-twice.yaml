name: a run waits under its parent's budget, and then under the root's
prompt: Wait for orders.
budget: {max_running: 2, when_full: queue}
agents:
  root: [say: Ready.]
  planner:
    - calls:
        - subagent: {description: first, prompt: Go., run_in_background: true}
        - subagent: {description: second, prompt: Go., run_in_background: true}
    - say: Waiting.
  first: [{say: Done., seconds: 0.05}]
  "*": [{say: Done., seconds: 0.1}]
actions:
  - when: {root: completed}
    delegate: planner
    message: Plan.
    budget: {max_running: 1, when_full: queue}
  - {seconds: 0.02, delegate: other, message: Go.}
  - {delegate: another, message: Go.}
expect:
  status: {planner: completed, first: completed, second: completed, another: completed}
