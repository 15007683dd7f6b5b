name: each child that ends while its parent is busy sends exactly one notice
prompt: Fan out.
agents:
  root:
    - calls:
        - subagent: {description: a, prompt: Go., run_in_background: true}
        - subagent: {description: b, prompt: Go., run_in_background: true}
        - subagent: {description: c, prompt: Go., run_in_background: true}
    - {when: {a: completed, b: completed, c: completed}, say: Still thinking.}
    - say: Heard them all.
  a: [say: answer-a]
  b: [say: answer-b]
  c: [say: answer-c]
expect:
  hears: {root: [answer-a, answer-b, answer-c]}
