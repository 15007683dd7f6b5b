name: a child's tokens count against its root
prompt: Spend.
budget: {max_tokens: 100}
agents:
  root:
    - {calls: [subagent: {description: spender, prompt: Spend it.}], tokens: 10}
    - say: This is never said.
  spender:
    - {say: All gone., tokens: 90}
expect:
  status: {root: failed, spender: completed}
  error_code: {root: budget_exceeded}
