name: a request that is too long is made again after a summary
prompt: Read the ledger.
tools:
  page:
    effect: read
    returns: >-
      Flour, butter, salt and yeast were bought on each day of the week, in the same amounts and from
      the same mill as in the week before, and each was weighed on arrival and found to be as ordered.
      Flour, butter, salt and yeast were bought on each day of the week, in the same amounts and from
      the same mill as in the week before, and each was weighed on arrival and found to be as ordered.
agents:
  root:
    - calls: [page: {}, page: {}]
    - calls: [page: {}, page: {}]
    - {say: All in order., fail: {kind: context-full, times: 1}}
expect:
  status: {root: completed}
  output: {root: All in order.}
