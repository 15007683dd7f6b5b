name: hooks deny a call, ask about another and fail the run at its end
prompt: Go.
approver: approves
hooks:
  - {event: PreToolUse, matcher: wipe, says: deny}
  - {event: PreToolUse, matcher: look, says: ask}
  - {event: PostToolUse, matcher: look}
  - {event: Stop, says: deny}
tools:
  wipe: {effect: write, returns: Wiped.}
  look: {effect: read, returns: Seen.}
agents:
  root:
    - calls: [wipe: {}, look: {}]
    - say: Done.
expect:
  status: {root: failed}
  error_code: {root: hook_denied}
  hears: {root: [a hook denies it, Seen.]}
