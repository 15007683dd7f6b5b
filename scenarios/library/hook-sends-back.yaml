name: a Stop hook sends a root and its child back to work
prompt: Go.
hooks:
  - {event: Stop, says: again}
agents:
  root:
    - calls: [subagent: {description: child, prompt: Mend it.}]
    - say: Done, I think.
    - say: Done and checked.
  child:
    - say: Mended, I think.
    - say: Mended and checked.
expect:
  status: {root: completed, child: completed}
  hears: {root: [Mended and checked., the scenario says so], child: [the scenario says so]}
