name: an outside child on a worker has one call approved and one denied by the operator
prompt: Tidy up.
providers: [helper]
placement: remote
approver: defer
agents:
  root:
    - calls: [subagent_helper: {description: tidier, prompt: Tidy up.}]
    - say: Done.
  tidier:
    - calls:
        - Bash: {command: git gc}
        - Bash: {command: git clean -fdx}
    - say: I did half of it.
actions:
  - {when: {tidier: awaiting-approval}, approve: tidier, optional: true}
  - {when: {tidier: awaiting-approval}, deny: tidier, optional: true}
expect:
  status: {root: completed, tidier: completed}
  hears: {tidier: [It was allowed., was denied]}
