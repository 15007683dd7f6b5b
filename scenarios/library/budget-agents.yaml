name: a budget of two agents allows two children, however many are requested
prompt: Use everyone.
budget: {max_agents: 2}
agents:
  root:
    - calls:
        - subagent: {description: one, prompt: Go.}
        - subagent: {description: two, prompt: Go.}
        - subagent: {description: three, prompt: Go.}
    - say: Two had to do.
  one: [say: Done.]
  two:
    - calls: [subagent: {description: four, prompt: Go.}]
    - say: I did it myself.
expect:
  agents: 3
  hears: {root: [max_agents], two: [max_agents]}
