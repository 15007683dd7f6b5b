name: a vendor that stays busy fails the run after model_wait_seconds
prompt: Go.
limits: {model_wait_seconds: 0.3}
agents:
  root: [fail: {kind: busy}]
expect:
  status: {root: failed}
  error_code: {root: model_error}
