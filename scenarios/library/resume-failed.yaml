name: a root fails after it has sent an email, and is resumed from its last step
prompt: Tell the customer.
output_schema: {type: object, properties: {sent: {type: boolean}}, required: [sent]}
tools:
  email: {effect: write}
agents:
  root:
    - calls: [email: {}]
    - {say: I have sent th, finish: length}
    - calls: [structured_output: {sent: true}]
actions:
  - {when: {root: failed}, resume: root}
expect:
  status: {root: completed}
  structured: {root: {sent: true}}
  hears: {root: [Tell the customer., Go on from where you stopped]}
