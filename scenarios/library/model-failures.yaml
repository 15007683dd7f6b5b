name: each kind of model failure gives its own result
prompt: Try them all.
agents:
  root:
    - calls:
        - subagent: {description: broken, prompt: Go.}
        - subagent: {description: full, prompt: Go.}
        - subagent: {description: wordy, prompt: Go.}
        - subagent: {description: unwilling, prompt: Go.}
    - say: None worked.
  broken: [{say: Half a thou, fail: {kind: permanent}}]
  full: [fail: {kind: context-full}]
  wordy: [{say: And so on and, finish: length}]
  unwilling: [{say: I will not., finish: refusal}]
expect:
  status: {root: completed, broken: failed, full: failed, wordy: failed, unwilling: failed}
  stop_reason: {broken: error, full: max-tokens, wordy: max-tokens, unwilling: refusal}
  output: {broken: Half a thou, wordy: And so on and}
