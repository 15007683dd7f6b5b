"""Sets up a real ACP agent, codex-acp, with a scripted model.

This agent ends its turn when one of its requests for permission is denied.
"""

import sys
from pathlib import Path

from support.model_server import Call, ModelServer, Seen
from support.rigs import codex

AGENT = Path(sys.prefix, "npm/node_modules/.bin/codex-acp")


def set_up(home: Path, server: ModelServer) -> tuple[dict, dict[str, str]]:
    table, env = codex.set_up(home, server)
    return table | {"kind": "acp", "command": [str(AGENT)]}, env


def write(path: Path, text: str) -> Call:
    return codex.write(path, text)


def shell(command: str) -> Call:
    """Returns a call that asks to run a command outside the read-only sandbox.

    The agent asks for permission only for such commands.
    """
    leave = {"sandbox_permissions": "require_escalated", "justification": "It writes."}
    return Call("exec_command", codex.shell(command).arguments | leave)


def is_the_task(seen: Seen) -> bool:
    """Returns false for the agent's extra request, which asks for a session title as JSON."""
    return "format" not in (seen.body.get("text") or {})
