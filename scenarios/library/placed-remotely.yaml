name: a worker with one slot runs a parent and its child, and one of them is stopped
prompt: Look into it.
placement: remote
agents:
  root:
    - calls:
        - subagent: {description: near, prompt: Look.}
    - calls:
        - subagent: {description: stuck, prompt: Think., run_in_background: true}
    - say: Done.
  near:
    - calls:
        - subagent: {description: far, prompt: Look.}
    - say: Near is done.
  far:
    - say: Far is done.
  stuck:
    - {say: So far, hang: true}
actions:
  - {when: {stuck: hanging}, stop: stuck}
expect:
  status: {root: completed, near: completed, far: completed, stuck: killed}
  hears: {near: [Far is done.], root: [Near is done., So far]}
