name: a resting parent is woken while its worker is busy, and a child ends before it is claimed
prompt: Bake.
placement: remote
tools:
  rise: {effect: read, returns: Risen., waits: [{sleep: 4}]}
  listen: {effect: read, waits: [{receive: order}]}
agents:
  root:
    - calls: [subagent: {description: baker, prompt: Bake.}]
    - say: Done.
  baker:
    - calls:
        - subagent: {description: dough, prompt: Rise.}
        - subagent: {description: counter, prompt: Listen.}
    - say: Baked.
  dough:
    - calls: [rise: {}]
    - {say: Ready., seconds: 5}
  counter:
    - calls: [listen: {}]
actions:
  - {when: {counter: resting}, seconds: 4, stop: counter}
expect:
  status: {root: completed, baker: completed, dough: completed, counter: killed}
  hears: {baker: [Ready.]}
