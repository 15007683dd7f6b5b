name: a child in its own process is denied a call, and its long conversation is summarised
prompt: Go.
placement: process
approver: denies
tools:
  wipe: {effect: write, needs_approval: true}
  page:
    effect: read
    returns: >-
      Flour, butter, salt and yeast were bought on each day of the week, in the same amounts and from
      the same mill as in the week before, and each was weighed on arrival and found to be as ordered.
      Flour, butter, salt and yeast were bought on each day of the week, in the same amounts and from
      the same mill as in the week before, and each was weighed on arrival and found to be as ordered.
agents:
  root:
    - calls: [subagent: {description: clerk, prompt: Clear the ledger.}]
    - say: Done.
  clerk:
    - calls: [wipe: {}]
    - calls: [page: {}, page: {}]
    - calls: [page: {}, page: {}]
    - {say: I was not allowed to., fail: {kind: context-full, times: 1}}
expect:
  status: {root: completed, clerk: completed}
