name: delegation stops at the depth limit
prompt: Go down.
max_depth: 2
agents:
  root:
    - calls: [subagent: {description: one, prompt: Deeper.}]
    - say: Back up.
  one:
    - calls: [subagent: {description: two, prompt: Deeper.}]
    - say: Back up.
  two:
    - calls: [subagent: {description: three, prompt: Deeper.}]
    - say: This is the bottom.
expect:
  agents: 3
  hears: {two: [max_depth is 2]}
