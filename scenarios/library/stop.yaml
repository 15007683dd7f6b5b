name: a stop ends the runs of the whole subtree
prompt: Dig.
tools:
  drill: {effect: read, hang: true}
agents:
  root:
    - calls:
        - subagent: {description: foreman, prompt: Dig deep., run_in_background: true}
    - say: Noted.
  foreman:
    - calls:
        - subagent: {description: digger, prompt: Dig., run_in_background: true}
        - subagent: {description: driller, prompt: Drill.}
  digger: [hang: true]
  driller:
    - {say: Starting the drill., calls: [drill: {}]}
actions:
  - {when: {digger: hanging, driller: hanging}, stop: foreman}
expect:
  status: {root: completed, foreman: killed, digger: killed, driller: killed}
  output: {driller: Starting the drill.}
  hears: {root: ['status="killed"']}
