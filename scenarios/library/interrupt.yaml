name: an interrupt ends one turn, and a follow-up continues the child
prompt: Write it.
agents:
  root:
    - calls:
        - subagent: {description: writer, prompt: Write a novel., run_in_background: true}
    - say: Noted.
  writer:
    - {say: A haiku., hang: Make it short.}
actions:
  - {when: {writer: hanging}, interrupt: writer}
  - {when: {writer: interrupted}, send: writer, message: Make it short.}
expect:
  status: {root: completed, writer: completed}
  hears: {root: ['status="interrupted"', 'status="completed"']}
