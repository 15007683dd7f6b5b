name: runs whose tool a deploy has removed wait, and can still be stopped
prompt: Go.
tools:
  export: {effect: write}
agents:
  root:
    - calls: [subagent: {description: exporter, prompt: Export it.}]
    - hang: true
  exporter: [hang: true]
after_crash:
  tools: {export: null}
  agent_types: {reviewer: {prompt: Review.}}
actions:
  - {seconds: 0.2, stop: exporter, optional: true}
  - {seconds: 0.05, stop: root}
expect:
  status: {root: killed}
