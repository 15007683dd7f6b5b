name: a summary replaces older turns while a message is waiting, and a fork sees the summary
prompt: Read the ledger.
limits: {context_tokens: 2400}
tools:
  page:
    effect: read
    returns: &page >-
      Flour, butter, salt and yeast were bought on each day of the week, in the same amounts and from
      the same mill as in the week before, and each was weighed on arrival and found to be as ordered.
      Flour, butter, salt and yeast were bought on each day of the week, in the same amounts and from
      the same mill as in the week before, and each was weighed on arrival and found to be as ordered.
      Flour, butter, salt and yeast were bought on each day of the week, in the same amounts and from
      the same mill as in the week before, and each was weighed on arrival and found to be as ordered.
      Flour, butter, salt and yeast were bought on each day of the week, in the same amounts and from
      the same mill as in the week before, and each was weighed on arrival and found to be as ordered.
agents:
  root:
    - {calls: [page: {}, page: {}], seconds: 0.05}
    - calls: [page: {}, page: {}]
    - calls: [page: {}, page: {}]
    - say: *page
    - calls: [subagent_fork: {description: checker, prompt: Check the sums.}]
    - say: Checked.
  checker: [say: The sums are right.]
actions:
  - {send: root, message: Have it checked.}
expect:
  status: {root: completed, checker: completed}
  hears: {root: [Have it checked., The sums are right.], checker: [A scripted summary.]}
  never_hears: {checker: [Read the ledger.]}
