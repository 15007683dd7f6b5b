name: a child in its own process reads a report in the middle of its turn
prompt: Go.
placement: process
tools:
  work: {effect: read, seconds: 0.1}
agents:
  root:
    - calls: [subagent: {description: planner, prompt: Plan.}]
    - say: Done.
  planner:
    - calls: [subagent: {description: scout, prompt: Look., run_in_background: true}, work: {}]
    - say: Planned.
  scout:
    - calls: [report: {message: Halfway.}]
    - say: All clear.
expect:
  status: {root: completed, planner: completed, scout: completed}
  hears: {planner: [Halfway.]}
