name: children in processes of their own, one of which asks the root's approver
prompt: Pay the bill.
placement: process
approver: approves
tools:
  pay: {needs_approval: true, returns: Paid.}
agents:
  root:
    - calls:
        - subagent: {description: clerk, prompt: See to it.}
    - say: Done.
  clerk:
    - calls:
        - subagent: {description: payer, prompt: Pay., run_in_background: true}
    - say: Seen to.
  payer:
    - calls: [pay: {}]
    - say: It is paid.
expect:
  status: {root: completed, clerk: completed, payer: completed}
  hears: {clerk: [It is paid.], payer: [Paid.]}
