name: sibling children run at the same time, and their results arrive in call order
prompt: Ask all three.
agents:
  root:
    - calls:
        - subagent: {description: first, prompt: One.}
        - subagent: {description: second, prompt: Two.}
        - subagent: {description: third, prompt: Three.}
    - say: All three answered.
  first:
    - {when: {second: completed}, say: alpha}
  second:
    - {when: {third: completed}, say: beta}
  third:
    - say: gamma
expect:
  agents: 4
  hears: {root: [alpha, beta, gamma]}
