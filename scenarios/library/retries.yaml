name: temporary model errors are retried up to the limit on attempts
prompt: Keep trying.
limits: {model_attempts: 2}
agents:
  root:
    - calls:
        - subagent: {description: lucky, prompt: Go.}
        - subagent: {description: unlucky, prompt: Go.}
    - say: One of two.
  lucky: [{say: Got through., fail: {kind: passing, times: 1}}]
  unlucky: [fail: {kind: passing}]
expect:
  status: {lucky: completed, unlucky: failed}
