name: a parent stops its outside child, which a crash may have lost a moment before
prompt: Go.
providers: [helper]
hooks: [{event: PreToolUse, matcher: WebSearch, says: ask}]
policy: {allow: [WebSearch]}
tools:
  pay: {seconds: 0.05}
agents:
  root:
    - calls: [subagent_helper: {description: searcher, prompt: Search., run_in_background: true}]
    - calls: [pay: {}, stop_agent: {agent_id: searcher}]
    - say: Stopped.
  searcher:
    - calls: [WebSearch: {query: rates}]
    - hang: true
expect:
  status: {root: completed, searcher: killed}
