name: follow-ups become turns in order
prompt: Get a review.
agents:
  root:
    - calls:
        - subagent: {description: reviewer, prompt: Review the patch., run_in_background: true}
    - calls:
        - send_message: {agent_id: reviewer, message: Check the tests.}
        - send_message: {agent_id: reviewer, message: Check the docs.}
    - say: Reviewed.
  reviewer:
    - say: The patch is fine.
    - say: The tests are fine.
    - say: The docs are fine.
expect:
  output: {reviewer: The docs are fine.}
  hears: {reviewer: [Check the tests., Check the docs.], root: [The docs are fine.]}
