name: an invalid structured result goes back to the model
prompt: How many?
output_schema: {type: object, properties: {count: {type: integer}}, required: [count]}
agents:
  root:
    - calls: [structured_output: {count: many}]
    - calls: [structured_output: {count: 3}]
expect:
  structured: {root: {count: 3}}
  hears: {root: [is not of type]}
