name: a model stops its child, and later resumes it with a follow-up
prompt: Change your mind.
agents:
  root:
    - calls:
        - subagent: {description: worker, prompt: Count the stars., run_in_background: true}
    - when: {worker: hanging}
      calls:
        - send_message: {agent_id: worker, message: Count the sand too.}
        - stop_agent: {agent_id: worker}
    - calls:
        - list_agents: {}
        - send_message: {agent_id: worker, message: Just count to three.}
    - say: Good.
  worker:
    - {say: One two three., hang: Just count to three.}
expect:
  status: {root: completed, worker: completed}
  never_hears: {worker: [Count the sand too.]}
