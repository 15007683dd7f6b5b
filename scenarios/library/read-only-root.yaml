name: a read-only root has a worker that writes, within the delegated rules
prompt: Get it saved.
policy:
  mode: plan
  delegate: {deny: [wipe]}
tools:
  save: {effect: write, returns: Saved.}
  wipe: {effect: write, returns: Wiped.}
agents:
  root:
    - calls:
        - save: {}
        - subagent: {description: worker, prompt: Save.}
    - say: Done.
  worker:
    - calls: [wipe: {}, save: {}]
    - say: Done.
expect:
  status: {root: completed, worker: completed}
  hears: {root: [mode plan], worker: [Saved., denies wipe]}
  never_hears: {root: [Saved.], worker: [Wiped.]}
