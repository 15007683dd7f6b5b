name: a user removes kept worktrees, and a follow-up gets a new one
prompt: Mend both.
worktrees: changed
agents:
  root:
    - calls:
        - subagent: {description: menu, prompt: Mend it., isolation: worktree, run_in_background: true}
        - subagent: {description: till, prompt: Mend it., isolation: worktree}
    - say: Noted.
  menu:
    - say: Mended.
  till:
    - say: Mended.
actions:
  - {when: {till: completed}, remove_worktree: till}
  - {when: {menu: completed}, remove_worktree: menu}
  - {send: menu, message: Again.}
expect:
  status: {root: completed, menu: completed, till: completed}
  worktrees: {menu: 1}
  hears: {menu: [The user has removed your earlier worktree]}
