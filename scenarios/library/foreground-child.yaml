name: a foreground child reads a file and answers the call
prompt: What does the note say?
files:
  notes/today.txt: The oven is fixed.
agents:
  root:
    - calls:
        - subagent: {description: reader, prompt: Read notes/today.txt.}
    - say: The oven works again.
  reader:
    - calls:
        - Read: {file_path: notes/today.txt}
    - say: It says that the oven was repaired.
expect:
  agents: 2
  status: {root: completed, reader: completed}
  hears: {reader: [The oven is fixed.], root: [the oven was repaired]}
  never_hears: {reader: [What does the note say]}
