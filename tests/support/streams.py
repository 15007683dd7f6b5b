"""Runs text through a `TextStream`, with no engine around the stream."""

from types import SimpleNamespace

from retinue.engine.effects.streaming import TextStream, TextStreamHub


def streamed(redact, text, piece, *, whole=True):
    """Streams the text in pieces of this length, and returns the text that a watcher receives."""
    chunks = []
    watchers = SimpleNamespace(position=0, of_root={"root"}, publish_own_text=chunks.append)
    call = SimpleNamespace(
        root="root", cut=None, step=0, attempt=1, intent=SimpleNamespace(agent="root")
    )
    stream = TextStream(call, TextStreamHub(watchers, redact, None))
    for start in range(0, len(text), piece):
        stream.add(text[start : start + piece])
    stream.end(whole=whole)
    return "".join(chunk.delta.text for chunk in chunks)
