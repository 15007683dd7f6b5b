name: a run that fails stops its children
prompt: Start and fail.
agents:
  root:
    - calls:
        - subagent: {description: child, prompt: Work., run_in_background: true}
    - {when: {child: hanging}, fail: {kind: permanent}}
  child: [hang: true]
expect:
  status: {root: failed, child: killed}
