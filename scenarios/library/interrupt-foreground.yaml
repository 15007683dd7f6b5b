name: an interrupt cancels foreground children, and background children keep running
prompt: Start both.
agents:
  root:
    - calls:
        - subagent: {description: lead, prompt: Use two helpers., run_in_background: true}
    - say: Noted.
  lead:
    - calls:
        - subagent: {description: behind, prompt: Work on., run_in_background: true}
        - subagent: {description: inline, prompt: Work here.}
  inline: [hang: true]
  behind:
    - {when: {lead: interrupted}, say: I went on.}
actions:
  - {when: {inline: hanging}, interrupt: lead}
expect:
  status: {root: completed, lead: interrupted, inline: killed, behind: completed}
  never_hears: {lead: [I went on.]}
