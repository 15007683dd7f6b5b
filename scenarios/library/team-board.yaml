name: a teammate has a plan refused and then approved, works through dependent tasks and shuts down
prompt: Ship it.
team: true
tools:
  save: {effect: write, returns: Saved.}
agents:
  root:
    - calls:
        - task_create: {subject: Draft}
        - task_create: {subject: Polish, blocked_by: [1]}
        - spawn_teammate: {name: ada, prompt: Write., plan_required: true}
    - say: Waiting.
    - upon: Rewrite it all.
      calls: [answer_plan: {request_id: ada-plan1, approve: false, reason: Too much.}]
    - upon: One page.
      calls: [answer_plan: {request_id: ada-plan2, approve: true}]
    - upon: Polished.
      calls: [request_shutdown: {name: Ada}]
  ada:
    - calls: [task_claim: {task_id: 1}, save: {}, submit_plan: {plan: Rewrite it all.}]
    - say: Idle.
    - upon: Too much.
      calls: [submit_plan: {plan: One page.}]
    - upon: approved="true"
      calls: [save: {}, task_complete: {task_id: 1, result: Drafted.}]
    - upon: "2: Polish"
      calls: [task_claim: {task_id: 2}, task_complete: {task_id: 2, result: Polished.}]
    - upon: shutdown_request
      calls: [answer_shutdown: {request_id: ada-shutdown1, approve: true}]
expect:
  status: {root: completed, ada: completed}
  teammates: {ada: left}
  tasks: [completed, completed]
  hears: {ada: [changes nothing], root: [Drafted., Polished.]}
