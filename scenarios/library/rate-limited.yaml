name: a busy vendor and a limit on calls delay the work and fail none of it
prompt: Ask three.
model_limit: {concurrency: 1, requests_per_minute: 6000}
agents:
  root:
    - calls:
        - subagent: {description: refused, prompt: Go.}
        - subagent: {description: second, prompt: Go.}
        - subagent: {description: third, prompt: Go.}
    - say: All have answered.
  refused: [{say: Answered at last., fail: {kind: busy, times: 1, retry_after: 0.1}}]
  "*": [say: Done.]
expect:
  status: {root: completed, refused: completed, second: completed, third: completed}
  output: {refused: Answered at last.}
