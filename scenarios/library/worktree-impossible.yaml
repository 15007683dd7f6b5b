name: a child whose worktree cannot be made fails before its first step
prompt: Edit.
worktrees: impossible
agents:
  root:
    - calls:
        - subagent: {description: editor, prompt: Edit., isolation: worktree}
    - say: It failed.
  editor:
    - say: Edited in the wrong place.
expect:
  status: {root: completed, editor: failed}
  error_code: {editor: worktree_failed}
  output: {editor: ""}
