"""Sets up the real Claude Code, with a `ModelServer` as its model."""

from pathlib import Path

from retinue.adapters.providers.claude_code import default_command
from support.model_server import Call, ModelServer, Seen


def program() -> str:
    """Returns the path of the Claude Code that the SDK bundles, and never of a copy on PATH."""
    (path,) = default_command()
    assert Path(path).is_absolute(), "claude-agent-sdk is not installed"
    return path


def set_up(home: Path, server: ModelServer) -> tuple[dict, dict[str, str]]:
    env = {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": server.env["ANTHROPIC_API_KEY"],
        "CLAUDE_CONFIG_DIR": str(home / ".claude"),
        "CLAUDE_CODE_TMPDIR": str(home),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }
    (home / ".claude").mkdir(exist_ok=True)
    return {"kind": "claude-code", "command": [program()], "env": list(env)}, env


def write(path: Path, text: str) -> Call:
    return Call("Write", {"file_path": str(path), "content": text})


def shell(command: str) -> Call:
    return Call("Bash", {"command": command})


def is_the_task(seen: Seen) -> bool:
    return bool(seen.tools)
