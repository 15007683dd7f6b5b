name: a queued child is interrupted, stopped and resumed before it has read its prompt
prompt: Go.
budget: {max_running: 1, when_full: queue}
agents:
  root:
    - calls:
        - subagent: {description: blocker, prompt: Wait., run_in_background: true}
        - subagent: {description: counter, prompt: Count., run_in_background: true}
    - say: Started.
  blocker: [hang: true]
  counter: [say: Three.]
actions:
  - {when: {blocker: hanging, counter: queued}, interrupt: counter}
  - {when: {counter: interrupted}, stop: counter}
  - {stop: blocker}
  - {when: {blocker: killed, root: completed}, resume: counter}
expect:
  status: {root: completed, blocker: killed, counter: completed}
  hears: {counter: [Count.]}
