name: worktrees with changes are kept, and reported up the tree
prompt: Split the work.
worktrees: changed
agents:
  root:
    - calls:
        - subagent: {description: editor, prompt: Edit., isolation: worktree, run_in_background: true}
    - say: Noted.
  editor:
    - calls:
        - subagent: {description: helper, prompt: Help.}
    - say: Edited.
  helper:
    - say: Helped.
expect:
  status: {root: completed, editor: completed, helper: completed}
  worktrees: {root: 1, editor: 1, helper: 0}
  hears: {root: ['worktrees="/pretend/']}
