name: a wait that times out leaves the child running
prompt: Look, but do not linger.
agents:
  root:
    - calls:
        - subagent: {description: slow, prompt: Take your time., run_in_background: true}
    - calls:
        - wait_agent: {agent_id: slow, timeout: 0.05}
    - calls:
        - send_message: {agent_id: slow, message: Hurry.}
        - interrupt_agent: {agent_id: slow}
        - send_message: {agent_id: slow, message: Answer now.}
    - say: Fine.
  slow:
    - {hang: Hurry., say: Here it is.}
expect:
  status: {root: completed, slow: completed}
  hears: {root: [timed_out], slow: [Hurry., Answer now.]}
