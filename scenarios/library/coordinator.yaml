name: a coordinator is refused a tool that its children have, and learns how each child ended
prompt: Get it read.
coordinator: true
files: {a.txt: Apples.}
agents:
  root:
    - calls:
        - Read: {file_path: a.txt}
        - subagent: {description: reader, prompt: Read.}
        - subagent: {description: broken, prompt: Read.}
    - say: Noted.
  reader:
    - calls: [Read: {file_path: a.txt}]
    - say: It is about fruit.
  broken:
    - fail: {kind: permanent}
expect:
  status: {root: completed, reader: completed, broken: failed}
  hears: {root: [coordinator mode does not list Read, It is about fruit.], reader: [Apples.]}
  never_hears: {root: [Apples.]}
