name: children past max_running wait in a queue, and a stop reaches those that still wait
prompt: Two at a time.
budget: {max_running: 2, when_full: queue}
agents:
  root:
    - calls:
        - subagent: {description: slow, prompt: Go., run_in_background: true}
        - subagent: {description: stuck, prompt: Go., run_in_background: true}
        - subagent: {description: unwanted, prompt: Go., run_in_background: true}
        - subagent: {description: last, prompt: Go., run_in_background: true}
    - say: They are on their way.
  slow: [{say: Slow is done., when: {unwanted: killed}}]
  stuck: [{hang: true}]
  "*": [say: Done.]
actions:
  - {when: {unwanted: working}, stop: unwanted}
  - {when: {last: completed}, stop: stuck}
expect:
  status: {root: completed, slow: completed, stuck: killed, unwanted: killed, last: completed}
  output: {unwanted: ""}
