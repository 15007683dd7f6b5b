name: one background child
prompt: Find the bug.
agents:
  root:
    - calls:
        - subagent: {description: finder, prompt: Look in parser.py., run_in_background: true}
    - say: Noted.
  finder:
    - say: An off-by-one in line 12.
expect:
  status: {root: completed, finder: completed}
  hears: {root: [An off-by-one in line 12.]}
