name: a child outlives its one-shot parent, which still gets the child's later notice
prompt: Go.
agents:
  root:
    - calls: [subagent: {description: planner, prompt: Plan.}]
    - say: Done.
  planner:
    - calls: [subagent: {description: scout, prompt: Look., run_in_background: true}]
    - say: Planned.
  scout: [say: All clear.]
actions:
  - {when: {root: completed}, send: scout, message: Look again.}
expect:
  status: {root: completed, planner: completed, scout: completed}
