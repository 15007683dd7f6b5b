"""Sets up the real DeepSeek Harness, with a `ModelServer` as its model."""

import json
from pathlib import Path

from deepseek_harness_runtime import bundled_runtime_path

from support.model_server import Call, ModelServer, Seen

DISABLED = ("session-log-deepseek", "plugin-package-inventory-deepseek", "llm-retry")


def configure(home: Path, *entries: dict, disabled: tuple[str, ...] = DISABLED) -> None:
    """Writes the harness's configuration, which disables some plugins and adds `entries`."""
    patch = [*({"id": plugin, "disabled": True} for plugin in disabled), *entries]
    (home / ".dsh").mkdir(exist_ok=True)
    (home / ".dsh/cordis.patch.yml").write_text(json.dumps(patch))


def set_up(home: Path, server: ModelServer) -> tuple[dict, dict[str, str]]:
    configure(home)
    env = {
        "DSH_HOME": str(home / ".dsh"),
        "DSH_TELEMETRY_DISABLED": "1",
        "DEEPSEEK_BASE_URL": server.url,
        "DEEPSEEK_API_KEY": "dummy-deepseek-key",
    }
    return {"kind": "deepseek", "command": [str(bundled_runtime_path())], "env": list(env)}, env


def write(path: Path, text: str) -> Call:
    return Call("write", {"file_path": str(path), "content": text})


def shell(command: str) -> Call:
    return Call("bash", {"command": command, "description": "Run it"})


def is_the_task(seen: Seen) -> bool:
    return bool(seen.tools)
