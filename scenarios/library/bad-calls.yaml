name: bad tool calls get errors, and the turn goes on
prompt: Make mistakes.
limits: {steps_per_turn: 2}
tools:
  fragile: {effect: read, raises: It broke.}
agents:
  root:
    - calls:
        - missing: {}
        - fragile: '{"unclosed": '
        - fragile: {}
        - subagent: {prompt: No description.}
        - subagent: {description: looper, prompt: Never stop.}
    - say: Lessons learnt.
  looper:
    - calls: [fragile: {}]
expect:
  status: {root: completed}
  error_code: {looper: step_limit}
  hears: {root: [There is no tool, one JSON object, It broke., "description: Field required"]}
