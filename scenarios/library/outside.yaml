name: outside children in the foreground and as a job, one of them in a worktree
prompt: Ask the others.
providers: [helper]
worktrees: changed
agents:
  root:
    - calls:
        - subagent_helper: {description: near, prompt: Look., isolation: worktree}
        - subagent_helper: {description: far, prompt: Look., run_in_background: true}
    - say: Done.
  near:
    - say: Looking.
    - say: Found near.
  far:
    - say: Found far.
expect:
  status: {root: completed, near: completed, far: completed}
  hears: {root: [Found near., Found far.]}
  worktrees: {near: 1}
