name: a valid structured result cancels the later calls of its step
prompt: How many?
output_schema: {type: object, properties: {count: {type: integer}}, required: [count]}
tools:
  look: {effect: read, returns: Seen., seconds: 0.05}
  publish: {effect: write, returns: Published.}
agents:
  root:
    - calls: [structured_output: {count: many}, look: {}]
    - calls:
        - look: {}
        - structured_output: {count: 1}
        - subagent: {description: late, prompt: Go.}
        - publish: {}
        - structured_output: {count: 2}
expect:
  structured: {root: {count: 1}}
  hears: {root: [is not of type]}
  never_hears: {root: [Published.]}
  agents: 1
