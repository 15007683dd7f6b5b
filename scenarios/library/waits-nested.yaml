name: a parent rests while its children wait, and one wait times out
prompt: Ask around.
budget: {max_running: 1, when_full: queue}
tools:
  poll:
    effect: read
    returns: Polled.
    waits:
      - {receive: vote}
      - {ask: "Any objection?", timeout: 0.2, together: true}
agents:
  root:
    - calls:
        - subagent: {description: north, prompt: Poll.}
        - subagent: {description: south, prompt: Poll.}
    - say: Done.
  "*":
    - calls: [poll: {}]
    - say: Counted.
actions:
  - {when: {root: resting}, signal: vote, value: aye}
  - {signal: vote, value: aye}
expect:
  status: {root: completed, north: completed, south: completed}
  hears: {north: [Polled. aye wait_timeout], south: [Polled. aye wait_timeout]}
