name: hooks judge an outside child's tool calls
prompt: Tidy up.
providers: [helper]
policy: {allow: ["Bash(git status)", WebSearch]}
hooks:
  - {event: PreToolUse, matcher: Bash, says: deny}
  - {event: PreToolUse, matcher: WebSearch, says: ask}
approver: approves
agents:
  root:
    - calls: [subagent_helper: {description: tidier, prompt: Tidy up.}]
    - say: Done.
  tidier:
    - calls:
        - Bash: {command: git status}
        - Bash: {command: git clean -fdx}
        - WebSearch: {query: tidy}
    - say: I could only search.
expect:
  status: {root: completed, tidier: completed}
  hears: {tidier: [It was allowed.]}
