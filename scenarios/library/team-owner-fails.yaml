name: the task of a teammate that fails is released, and an idle teammate is woken to take it
prompt: Ship it.
team: true
agents:
  root:
    - calls:
        - task_create: {subject: Draft, owner: lead}
        - spawn_teammate: {name: ada, prompt: Write.}
        - spawn_teammate: {name: bob, prompt: Stand by.}
        - task_update: {task_id: 1, revision: 1, owner: ada}
    - say: Waiting.
  ada:
    - calls: [task_claim: {task_id: 1}]
    - fail: {kind: permanent}
  bob:
    - say: Idle.
    - upon: "1: Draft"
      calls: [task_claim: {task_id: 1}, task_complete: {task_id: 1, result: Drafted.}]
expect:
  status: {root: completed, ada: failed, bob: completed}
  teammates: {ada: stopped, bob: idle}
  tasks: [completed]
  hears: {root: [released="1", Drafted.]}
