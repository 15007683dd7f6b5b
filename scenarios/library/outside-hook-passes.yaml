name: a hook has no objection to an outside child's tool call
prompt: Look it up.
providers: [helper]
policy: {allow: [WebSearch]}
hooks: [{event: PreToolUse, matcher: WebSearch}]
agents:
  root:
    - calls: [subagent_helper: {description: searcher, prompt: Look it up.}]
    - say: Done.
  searcher:
    - calls: [WebSearch: {query: flour}]
    - say: Found.
expect:
  status: {root: completed, searcher: completed}
  hears: {searcher: [It was allowed.]}
