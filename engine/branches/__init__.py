"""Runs a branch: a copy of a tree up to a *cut*, which goes on by itself from there.

**The record.** A branch's root stores the source's events after the cut (`source.stored`). So any
engine on the branch's store can continue the branch after a crash, and the source is never read
again. `record.py` indexes those events.

**Reuse.** Before an agent of a branch calls its model, a tool or its `Stop` hooks, the agent loop
asks the record for the outcome. If the record has it, the intent is marked `reused`, no effect is
started, and `reuse.py` later records the outcome from the record. A request is found by a
digest of its comparable form (`request_keys.py`). A tool's result is found through the response
that made the call.

**Order.** Reuse alone would lose most hits to timing. If two notices reach a parent in another
order, its next request is another request. So the record is also a list of *cues*, one for each
thing that an agent did which another agent could notice, and one for each input. `follower.py`
goes through the cues in the source's order:

- An agent that still *follows* the source acts only at its own cues, one action at a time. The
  agent loop decides each action as usual, so the cue chooses only when the agent acts.
- An agent that has *left* the source, because it made a call that the record does not answer, runs
  freely whenever the cues are waiting. The cues wait for it wherever it once affected others, such
  as at the end of a run. Its notice therefore takes the place that its notice had in the source.
- A cue that nothing can bring about any more is passed over.

Delaying an agent is always legal, so the order can cost a hit but never make a log wrong. All the
state is in the log, and a follower that is lost with a transaction or a process is simply made
again.
"""
