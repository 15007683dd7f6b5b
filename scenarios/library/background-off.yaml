name: with background work turned off, a child runs in the foreground whatever the model asks
prompt: Delegate.
background_mode: off
agents:
  root:
    - calls: [subagent: {description: helper, prompt: Go., run_in_background: true}]
    - say: It has answered.
  helper: [say: The answer.]
expect:
  hears: {root: [The answer.]}
  never_hears: {root: [<notice]}
