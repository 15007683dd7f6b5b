name: the operator changes the arguments of a call whose tool then waits
prompt: Pay.
approver: defer
tools:
  pay:
    effect: write
    idempotent: true
    needs_approval: true
    returns: Paid.
    waits: [{ask: "Which account?"}]
agents:
  root:
    - calls: [pay: {cents: 900}]
    - say: Done.
actions:
  - {when: {root: awaiting-approval}, approve: root, arguments: {cents: 100}}
  - {when: {root: awaiting-answer}, answer: root, value: savings}
expect:
  status: {root: completed}
  hears: {root: ['arguments to: {"cents":100}', Paid. savings]}
