name: a parent that waits holds no place, so a nested tree runs with one place
prompt: One at a time, at any depth.
budget: {max_running: 1, when_full: queue}
tools: {look: {effect: read}}
agents:
  root:
    - calls:
        - subagent: {description: north, prompt: Go.}
        - subagent: {description: south, prompt: Go.}
    - say: Both have answered.
  north:
    - calls:
        - subagent: {description: scout, prompt: Go.}
        - subagent: {description: runner, prompt: Go., run_in_background: true}
    - calls: [look: {}]
    - say: North is done.
  "*": [calls: [look: {}], say: Done.]
expect:
  agents: 5
  status: {root: completed, north: completed, south: completed, scout: completed, runner: completed}
