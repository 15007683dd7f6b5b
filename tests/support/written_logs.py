"""Builds small logs in the shapes of Claude Code and Codex, for tests that need exact figures."""

from datetime import UTC, datetime

import retinue
from support.logs import write_records

# This is 2026-11-02T09:00:00Z.
START = 1_793_610_000


def at(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).isoformat()


def write(file, records):
    file.parent.mkdir(parents=True, exist_ok=True)
    write_records(file, records)
    return file


def rows(store):
    """Verifies the store, and returns its agents by their external ids."""
    with retinue.read(store) as reader:
        assert reader.verify().problems == ()
        return {row.external_id: row for row in reader.agents()}


def inputs(store):
    return {name: row.usage.input_tokens for name, row in rows(store).items()}


def claude(kind, second, **fields):
    common = {"uuid": f"uuid-{second}", "sessionId": "main", "timestamp": at(second)}
    return {"type": kind, **common, **fields}


def asks(second, text, **fields):
    return claude("user", second, message={"role": "user", "content": text}, **fields)


def answers(second, tokens, model="claude-sonnet-4-6", prefix="msg_" + "0" * 22, **usage):
    message = {
        "id": f"{prefix}{second}",
        "model": model,
        "stop_reason": "end_turn",
        "content": [{"type": "text", "text": f"Answer {second}."}],
        "usage": {"input_tokens": tokens, "output_tokens": tokens // 100, **usage},
    }
    return claude("assistant", second, message=message)


def codex(second, kind, **payload):
    return {"timestamp": at(second), "type": kind, "payload": payload}


def header(second, thread, **fields):
    return codex(second, "session_meta", id=thread, **fields)


def turn(second, text, tokens, total, *, turn_id=None, during=(), model="gpt-5", **started):
    """Returns a Codex turn with one response, whose usage is given as running totals."""

    def counts(number):
        return {"input_tokens": number, "output_tokens": number // 100}

    named = {"turn_id": turn_id} if turn_id else {}
    info = {"total_token_usage": counts(total), "last_token_usage": counts(tokens)}
    said = [{"type": "output_text", "text": "Done."}]
    return [
        codex(second, "event_msg", type="task_started", **named, **started),
        codex(second, "turn_context", model=model, **named),
        codex(second, "event_msg", type="user_message", message=text),
        *during,
        codex(second, "response_item", type="message", role="assistant", content=said),
        codex(second, "event_msg", type="token_count", info=info),
        codex(second, "event_msg", type="task_complete", last_agent_message="Done.", **named),
    ]
