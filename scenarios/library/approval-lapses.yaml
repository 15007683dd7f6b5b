name: a request that nobody answers is denied at its deadline
prompt: Pay.
approver: defer
approval_timeout: 0.05
tools:
  pay: {needs_approval: true, returns: Paid.}
agents:
  root:
    - calls: [pay: {}]
    - say: Not paid.
expect:
  status: {root: completed}
  hears: {root: [its deadline passed]}
