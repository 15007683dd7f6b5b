name: reports reach the parent, and do not end the child's run
prompt: Keep me posted.
agents:
  root:
    - calls:
        - subagent: {description: scout, prompt: Scout ahead., run_in_background: true}
    - say: Listening.
  scout:
    - calls:
        - report: {message: A quiet aside., wake: false}
    - calls:
        - report: {message: The bridge is out.}
    - say: The ford is passable.
expect:
  status: {root: completed, scout: completed}
  hears: {root: [A quiet aside., The bridge is out., The ford is passable.]}
