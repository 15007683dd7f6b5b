name: a program runs a team and its board while the lead's model is idle
prompt: Wait for orders.
team: true
approver: always
tools:
  look: {effect: read, needs_approval: true}
agents:
  root: [say: Ready.]
  ada: [say: Idle.]
  scout:
    - calls: [look: {}]
    - say: All clear.
actions:
  - {when: {root: completed}, record: open the books}
  - {delegate: scout, message: Look around.}
  - {team: task_create, arguments: {subject: Draft}}
  - {team: task_claim, arguments: {task_id: 1}}
  - {team: task_complete, arguments: {task_id: 1, result: Drafted.}}
  - {delegate: ada, route: teammate, message: Stand by.}
  - {when: {ada: completed}, team: task_create, arguments: {subject: Polish}}
  - {when: {ada: completed}, team: submit_plan, member: ada, arguments: {plan: One page.}}
  - {team: team_message, arguments: {to: ada, message: Well done.}}
  - {team: request_shutdown, arguments: {name: ada}}
  - when: {ada: completed}
    team: answer_shutdown
    member: ada
    arguments: {request_id: ada-shutdown1, approve: true}
  - {acknowledge: root}
expect:
  status: {root: completed, scout: completed, ada: completed}
  teammates: {ada: left}
  tasks: [completed, pending]
