"""Implementations of the engine's `Model` port.

Start with `connect.py`, which picks the implementation. `hosted.py` calls real models through
pydantic-ai, and `translation.py` converts their messages. `scripted.py` is a model for tests.
"""
