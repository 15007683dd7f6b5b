"""Sets up the real Codex, with a `ModelServer` as its model."""

from pathlib import Path

from support.model_server import Call, ModelServer, Seen

CONFIG = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false

[features]
api_key_model_discovery = false
apps = false
daemon_auto_start = false
plugins = false
remote_plugin = false
unbounded_connection_retries = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
requires_openai_auth = false
request_max_retries = 0
stream_max_retries = 0
"""


def set_up(home: Path, server: ModelServer) -> tuple[dict, dict[str, str]]:
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(CONFIG.format(url=server.url))
    # Codex does not create its sandbox helper if its home is inside its temporary folder.
    (home / "tmp").mkdir(exist_ok=True)
    env = {"OPENAI_API_KEY": server.env["OPENAI_API_KEY"], "TMPDIR": str(home / "tmp")}
    return {"kind": "codex", "env": list(env)}, env


def write(path: Path, text: str) -> Call:
    """Returns a call that creates a file. Codex ends every line with a newline, even the last."""
    return patch(f"*** Add File: {path}", *(f"+{line}" for line in text.splitlines()))


def patch(*lines: str) -> Call:
    """Returns an `apply_patch` call, which Codex treats as a file change and runs with no shell."""
    return shell(
        "\n".join(["apply_patch <<'EOF'", "*** Begin Patch", *lines, "*** End Patch", "EOF"])
    )


def shell(command: str) -> Call:
    return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})


def is_the_task(seen: Seen) -> bool:
    return True


class Commentary(str):
    """A text that the model server marks as commentary."""

    phase = "commentary"


class Final(str):
    """A text that the model server marks as the final answer."""

    phase = "final_answer"
