name: the operator approves one call, denies one, and stops a child that waits
prompt: Pay.
approver: defer
tools:
  pay: {needs_approval: true, returns: Paid.}
agents:
  root:
    - calls: [pay: {}, pay: {}]
    - calls:
        - subagent: {description: payer, prompt: Pay.}
    - say: Done.
  payer:
    - calls: [pay: {}]
actions:
  - {when: {root: awaiting-approval}, approve: root}
  - {when: {root: awaiting-approval}, deny: root}
  - {when: {payer: awaiting-approval}, stop: payer}
expect:
  status: {root: completed, payer: killed}
  hears: {root: [Paid., was denied by operator]}
  never_hears: {payer: [Paid.]}
