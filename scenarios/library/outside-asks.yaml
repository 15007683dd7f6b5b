name: an outside child's tool calls are checked against the permission rules
prompt: Tidy up.
providers: [helper]
policy: {allow: ["Bash(git status)"]}
approver: denies
agents:
  root:
    - calls:
        - subagent_helper: {description: tidier, prompt: Tidy up.}
    - say: Done.
  tidier:
    - calls:
        - Bash: {command: git status}
        - Bash: {command: git clean -fdx}
    - say: I may only look.
expect:
  status: {root: completed, tidier: completed}
  hears: {tidier: [It was allowed., was denied]}
