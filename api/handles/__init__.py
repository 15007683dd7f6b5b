"""The objects through which a program uses Retinue: `Engine`, `Root`, `Team` and `Reader`.

A handle checks its arguments, turns them into the domain's values, and passes them to the engine's
commands, waits and queries. A `Reader` needs no engine, and reads the store directly. Read
`engine.py` first, and then `root.py`.
"""
