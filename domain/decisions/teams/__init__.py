"""Teams: a root that leads named children, with mail between them and a shared board of tasks.

A teammate is an ordinary continuable child. Delegation reaches this package only through two
interfaces, which `membership` and `listener` implement. Start with `messaging`.
"""
