name: waiting for a job consumes its notice
prompt: Index the docs.
background_mode: one-shot
agents:
  root:
    - calls:
        - subagent: {description: indexer, prompt: Index them., run_in_background: true}
    - calls:
        - wait_agent: {agent_id: indexer}
    - calls:
        - send_message: {agent_id: indexer, message: Once more.}
    - say: Indexed.
  indexer:
    - {when: {root: waiting}, say: 41 pages are in the index.}
expect:
  status: {root: completed, indexer: completed}
  hears: {root: [41 pages, is one-shot]}
  never_hears: {root: [<notice], indexer: [Once more.]}
