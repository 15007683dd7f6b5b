name: steering messages join the open turns of a root, a background child and a one-shot child
prompt: Mend both.
tools:
  look: {effect: read, seconds: 0.2}
agents:
  root:
    - calls:
        - subagent: {description: menu, prompt: Mend the menu., run_in_background: true}
        - subagent: {description: till, prompt: Mend the till.}
    - say: Both are mended.
  menu:
    - calls: [{look: {}}]
    - {say: The menu is mended., seconds: 0.2}
    - say: The menu is mended, in French.
  till:
    - {say: The till is mended., when: {menu: completed}}
    - say: The till is mended, in cents.
actions:
  - {when: {menu: working}, send: menu, message: Write it in French., steer: true, seconds: 0.01}
  - {when: {till: working}, send: till, message: Count in cents., steer: true, optional: true}
  - {send: root, message: Be brief., steer: true}
expect:
  status: {root: completed, menu: completed, till: completed}
  hears: {menu: [Write it in French.], root: [Be brief.]}
