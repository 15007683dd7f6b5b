name: a stop ends a resting tool and its child, and a signal comes with no run
prompt: Survey.
tools:
  survey:
    effect: write
    idempotent: true
    waits: [{delegate: scout}]
  listen:
    effect: read
    waits: [{receive: news}]
agents:
  root:
    - calls: [survey: {}]
  scout:
    - calls: [listen: {}]
actions:
  - {when: {root: resting, scout: resting}, stop: root}
  - {when: {root: killed}, signal: news}
expect:
  status: {root: killed, scout: killed}
