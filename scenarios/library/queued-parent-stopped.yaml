name: a parent that has given up its place while it waits is stopped
prompt: Go.
budget: {max_running: 1, when_full: queue}
agents:
  root:
    - calls: [subagent: {description: planner, prompt: Plan.}]
    - say: Done.
  planner:
    - calls: [subagent: {description: scout, prompt: Look.}]
    - say: Planned.
  scout: [hang: true]
actions:
  - {when: {scout: hanging}, stop: planner}
expect:
  status: {root: completed, planner: killed, scout: killed}
