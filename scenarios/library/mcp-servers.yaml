name: MCP servers list their tools before a child starts, and a required server must be reachable
prompt: Go.
policy: {allow: [mcp__docs, mcp__browser]}
mcp_servers: {docs: [search]}
agent_types:
  tester: {mcp_servers: {browser: [click]}}
  auditor: {mcp_servers: {ledger: []}, required_mcp_servers: [ledger]}
agents:
  root:
    - calls:
        - mcp__docs__search: {}
        - subagent: {description: auditor, prompt: Audit., agent_type: auditor}
        - subagent: {description: tester, prompt: Test., agent_type: tester}
    - say: Done.
  tester:
    - calls: [mcp__browser__click: {}]
    - say: Done.
expect:
  status: {root: completed, tester: completed}
  agents: 2
  hears: {root: [search answered., and it is required], tester: [click answered.]}
