name: a fork sees completed turns only, also when it is resumed
prompt: The password is swordfish.
agents:
  root:
    - say: Remembered.
    - calls:
        - subagent_fork: {description: twin, prompt: Repeat it., run_in_background: true}
    - say: Done.
  twin:
    - say: Repeated.
actions:
  - {when: {root: completed}, send: root, message: Now ask a twin.}
  - {when: {twin: completed}, send: twin, message: And again.}
expect:
  status: {root: completed, twin: completed}
  hears: {twin: [swordfish, Repeat it., And again.]}
  never_hears: {twin: [Now ask a twin.]}
