name: the operator stops a child in the middle of its work, and resumes it
prompt: Get it done.
tools:
  publish: {effect: write}
agents:
  root:
    - calls:
        - subagent: {description: worker, prompt: Publish it., run_in_background: true}
    - say: Started.
  worker:
    - calls: [publish: {}]
    - {say: Published., when: {root: completed}}
actions:
  - {when: {worker: working, root: waiting}, stop: worker}
  - {when: {worker: killed, root: completed}, resume: worker}
expect:
  status: {root: completed, worker: completed}
  output: {worker: Published.}
  hears: {worker: [Publish it.]}
