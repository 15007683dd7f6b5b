name: a job waits for a signal while its root has no run
prompt: Wait for orders.
tools:
  listen: {effect: read, returns: Heard., waits: [{receive: news}]}
agents:
  root: [say: Ready.]
  listener:
    - calls: [listen: {}]
    - say: Noted.
actions:
  - {when: {root: completed}, delegate: listener, message: Listen.}
  - {when: {listener: resting}, signal: news, value: rain}
expect:
  status: {root: completed, listener: completed}
  hears: {listener: [Heard. rain]}
