name: a child's request reaches the root's approver, and the answer "always" covers later calls
prompt: Pay twice.
approver: always
tools:
  pay: {needs_approval: true, returns: Paid.}
agents:
  root:
    - calls:
        - subagent: {description: payer, prompt: Pay.}
    - calls: [pay: {}]
    - say: Done.
  payer:
    - calls: [pay: {}]
    - say: Done.
expect:
  status: {root: completed, payer: completed}
  hears: {payer: [Paid.]}
