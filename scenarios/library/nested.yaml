name: a grandchild's notice goes to its own parent
prompt: Plan the release.
tools:
  publish: {effect: write, returns: published}
  look: {effect: read, returns: three open bugs}
agents:
  root:
    - calls:
        - subagent: {description: lead, prompt: Run the release., run_in_background: true}
    - say: Heard.
  lead:
    - calls:
        - subagent: {description: tester, prompt: Test it., run_in_background: true}
        - subagent: {description: packer, prompt: Pack it.}
    - say: The release is out.
  tester:
    - calls: [look: {}]
    - say: The tests pass.
  packer:
    - calls: [publish: {}, look: {}]
    - say: It is packed.
expect:
  agents: 4
  status: {root: completed, lead: completed, tester: completed, packer: completed}
  hears: {root: [The release is out.], lead: [The tests pass., It is packed.]}
  never_hears: {root: [The tests pass.]}
