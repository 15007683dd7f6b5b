"""The simulator, which crashes the production engine at every crash point and checks the outcome.

This docstring explains how the parts work together. Read `explore.py` next. The entry points are in
`retinue.testing.simulation`, and docs/guides/simulation.md is the guide for users.

What is real and what is replaced
---------------------------------

The engine reaches the outside world only through its ports. The simulator builds the production
engine, with the real decisions, writer, recovery and SQL store, and gives it other ports: a virtual
clock, seeded random bytes, an SQLite database in memory, simulated leases and a host that starts no
programs.

Each simulated process is a `VirtualLoop`, an asyncio event loop on the virtual clock. Work that the
engine hands to a thread runs on that loop too. When no loop has anything to do, the clock jumps to
the next timer. Waiting therefore takes no real time, and the same seed and crash points always
produce the same log, unless the program itself uses real time or randomness.

Crash points
------------

`instrumentation.py` and the `watched_` modules wrap the store, the host, the commands, and
every model, tool, provider and approver. The wrappers tell the simulated process when it reaches a
*crash point*. There is a crash point before and after each commit that adds events, and before and
after each effect, such as a model call. The engine itself contains no list of crash points. Points
are numbered from 0 in the order in which they are passed, and again from 0 after each crash.
`inside_tools.py` adds the points within a tool's own code. The wrappers also mark each place where
a *fault* could happen, such as a tool's error or a commit that fails.

A *plan* lists the crashes and faults to make (see `plans.py`). The plan (12, 5) crashes the first
process at its point 12, crashes the second process at its point 5, and lets the third process
finish. A *trial*, which the guide calls a simulated run, carries out one plan. `explore.py` first
tries the empty plan, which lists the places. It then tries a plan for each of those places. If more
crashes are wanted, it extends each plan in the same way, so that recovery is crashed too.
`shrink.py` looks for a simpler plan with the same problem as a plan that has failed.

What a crash does
-----------------

`virtual.py` runs one trial, and `virtual_process.py` makes its crashes and faults. A crash halts
the process's loop, which then runs no more callbacks. As with SIGKILL, the program and the engine
get no chance to clean up. A crash before a commit rolls the transaction back. A crash after a
commit keeps the events, but the engine never learns that they were stored. The engines of the
crashed process stop counting as alive. A new process then runs the program from its first line on
the same store, and its engine has to recover the work. A crash inside a tool falls in the middle of
a callback, so the rest of the trial runs from within that callback, and the tool's frames are
unwound only afterwards.

Seed 0 adds no other faults. Every other seed also varies the timing, makes some commits fail, loses
the acknowledgement of others, and may take the store down for a while. It also turns some crashes
into freezes. A frozen process counts as dead until its runs have been taken over. It then *thaws*
and continues where it stopped, which tests that an old owner can no longer change a run.

With an odd seed, the store has a lock for each tree, as on PostgreSQL (see `locking_store.py`).
Some locks are then busy by chance, and any use of a tree without its lock is a violation.

What is checked
---------------

The log alone cannot show that a tool ran twice, or that the program was given a result that was
never stored. The wrappers therefore write a `Note` for each effect that really happens, and for
each message, child and result that the engine returns to the program. Notes survive crashes. Each
note holds the log's position at the time, so notes and events can be put in order.

A trial is checked in four ways:

- `virtual.py` checks that the program finishes in time without an exception, and that no task or
  lease outlives its engine.
- `checker.py` and the `_checker` modules compare the log with the notes. For example, nothing that
  was acknowledged is lost, each run ends once, each result is delivered once, no effect begins
  before its intent is committed, no unsafe tool runs twice, and no resource leaks.
- The audit's `verify` checks that the tables that are derived from the log match the log.
- The program's own check runs. For a scenario, this check is its expectations.

The last two checks run only if the first check passed. A trial with any problem becomes a
`Violation` (see `report.py`), which holds a timeline and the command that repeats the trial.
`coverage.py` notes the event types and transitions that a sound log has reached.

`real_kill.py` runs trials with the same wrappers and checker, but with real processes, real time, a
real store and SIGKILL. It adds no other faults, and its trials do not repeat exactly.
"""
