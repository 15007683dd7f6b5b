"""Models: real ones through pydantic-ai, and a scripted one."""
