name: ending without the structured result is an error
prompt: How many?
output_schema: {type: integer}
agents:
  root: [say: Three.]
expect:
  error_code: {root: no_structured_output}
  output: {root: Three.}
