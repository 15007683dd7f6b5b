name: a tool asks, pays, sleeps, takes a signal and delegates, and rests between
prompt: Order flour.
tools:
  order:
    effect: write
    idempotent: true
    returns: Ordered.
    waits:
      - {ask: "How much flour?"}
      - {record: pay, idempotent: true}
      - {sleep: 1.5}
      - {receive: delivered}
      - {delegate: checker}
agents:
  root:
    - calls: [order: {}]
    - say: Done.
  checker:
    - say: It is all there.
actions:
  - {when: {root: resting}, answer: root, value: forty}
  - {signal: delivered, value: sacks}
expect:
  status: {root: completed, checker: completed}
  hears: {root: [Ordered. forty recorded slept sacks It is all there.]}
  agents: 2
