"""Implementations of the engine's `Model` port.

Start with `connect.py`, which picks the implementation. `scripted.py` is a model for tests.
`hosted.py` calls real models through pydantic-ai, and `endpoint.py` shows the course of one call:

- Before the call, `outgoing.py` works out what is sent, with `settings.py`, `tool_schemas.py` and
  `attachments.py`. `caching.py` places the cache marks, and `translation.py` converts the messages.
- During the call, `wire.py` reports every byte that arrives.
- After an answer, `usage.py` counts and prices the tokens, and `cut_prompts.py` warns if the count
  shows that the server has cut the prompt.
- After an error, `failures.py` says which kind it is. If the server has refused the request,
  `refusals.py` looks for a part to leave out, and `overflow.py` judges whether it was too long.
"""
