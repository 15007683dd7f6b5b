name: an untouched worktree is removed, and a follow-up gets a new one
prompt: Look.
worktrees: untouched
agents:
  root:
    - calls:
        - subagent: {description: reader, prompt: Read., isolation: worktree, run_in_background: true}
    - say: Noted.
  reader:
    - say: Read it.
actions:
  - {when: {reader: completed}, send: reader, message: Again.}
expect:
  status: {root: completed, reader: completed}
  worktrees: {reader: 0}
  hears: {reader: [You now work in a new one]}
