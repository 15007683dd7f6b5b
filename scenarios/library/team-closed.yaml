name: closing a team stops a teammate in its own process, releases its task and answers its plan
prompt: Start, and think better of it.
team: true
placement: process
agents:
  root:
    - calls:
        - task_create: {subject: Draft}
        - spawn_teammate: {name: ada, prompt: Write., plan_required: true}
    - say: Waiting.
    - upon: plan_request
      calls: [close_team: {}, close_team: {}]
  ada:
    - calls: [task_claim: {task_id: 1}, submit_plan: {plan: Rewrite it all.}]
    - hang: true
expect:
  status: {root: completed, ada: killed}
  teammates: {ada: left}
  tasks: [pending]
