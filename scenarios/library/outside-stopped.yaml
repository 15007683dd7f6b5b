name: one outside child is stopped, and another fills its context
prompt: Ask the others.
providers: [helper]
agents:
  root:
    - calls:
        - subagent_helper: {description: slow, prompt: Think., run_in_background: true}
        - subagent_helper: {description: full, prompt: Read it all.}
    - say: Done.
  slow:
    - {say: So far, hang: true}
  full:
    - {say: Half of it, finish: length}
actions:
  - {when: {slow: hanging}, stop: slow}
expect:
  status: {root: completed, slow: killed, full: failed}
  stop_reason: {slow: aborted, full: max-tokens}
  output: {slow: So far, full: Half of it}
