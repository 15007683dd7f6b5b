"""Generates random scenarios, to test combinations that the written scenarios do not cover."""

from random import Random
from typing import Any

from .format import ROOT, Scenario

MAX_AGENTS = 5
TOOLS = {
    "look": {"effect": "read"},
    "save": {"effect": "write", "idempotent": True},
    "pay": {"effect": "execute", "seconds": 0.001},
    "break": {"effect": "read", "raises": "It broke."},
    "wipe": {"effect": "write", "needs_approval": True},
}
ENDINGS: list[dict[str, Any]] = [
    *[{}] * 8,
    {"finish": "length"},
    {"fail": {"kind": "permanent"}},
    {"fail": {"kind": "passing", "times": 1}},
]


def random_tree(number: int) -> Scenario:
    """Generates a scenario from a number. The same number always gives the same scenario.

    The scenario has no expectations, so only the simulator's own checks apply to it.
    """
    random = Random(f"tree {number}")
    agents: dict[str, list[dict[str, Any]]] = {}

    def script(label: str) -> None:
        """Adds the script of one agent, and of each child that the agent starts, to `agents`."""
        steps, children = agents.setdefault(label, []), list[str]()
        for step in range(random.randint(1, 3) if label == ROOT else random.randint(0, 2)):
            known = list(children)
            is_first_step = label == ROOT and step == 0
            calls = [
                call(known, children, delegates=is_first_step) for _ in range(random.randint(1, 2))
            ]
            steps.append({"calls": calls, "seconds": random.choice((0, 0, 0.002))})
        steps.append({"say": f"{label} is done.", **random.choice(ENDINGS)})

    def call(known: list[str], children: list[str], *, delegates: bool) -> dict[str, Any]:
        """Returns a random tool call. `known` lists the children from the agent's earlier steps."""
        roll = 0 if delegates else random.random()
        if roll < 0.35 and len(agents) < MAX_AGENTS:
            children.append(child := f"agent{len(agents)}")
            script(child)
            tool = random.choice(("subagent", "subagent", "subagent_fork"))
            own_worktree = tool == "subagent" and random.random() < 0.3
            return {
                tool: {
                    **({"isolation": "worktree"} if own_worktree else {}),
                    "description": child,
                    "prompt": "Go.",
                    "run_in_background": random.random() < 0.7,
                }
            }
        if roll < 0.75 and known:
            tool = random.choice(("send_message", "wait_agent", "interrupt_agent", "stop_agent"))
            message = {"message": "More."} if tool == "send_message" else {}
            return {tool: {"agent_id": random.choice(known), **message}}
        if roll < 0.55:
            return {"report": {"message": "News.", "wake": random.random() < 0.5}}
        return {random.choice(list(TOOLS)): {}}

    script(ROOT)
    scenario = {
        "name": f"random tree {number}",
        "prompt": "Go.",
        "background_mode": random.choice(("continuable", "continuable", "one-shot")),
        "budget": random.choice((None, None, None, {"max_running": 2}, {"max_tokens": 150})),
        "approver": random.choice((None, "approves", "denies", "always")),
        "worktrees": random.choice(("untouched", "changed")),
        "hooks": random.choice(
            (
                [],
                [],
                [],
                [{"event": "Stop"}],
                [{"event": "PreToolUse", "matcher": "pay|look", "says": "ask"}],
            )
        ),
        "tools": TOOLS,
        "agents": agents,
    }
    return Scenario.model_validate(scenario | _scarcity(random, agents))


def _scarcity(random: Random, agents: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """Makes some trees wait for places or for their model. Returns the scenario's keys for that."""
    keys: dict[str, Any] = {}
    if random.random() < 0.3:
        keys["budget"] = {"max_running": random.randint(1, 2), "when_full": "queue"}
    if random.random() < 0.3:
        keys["model_limit"] = random.choice(({"concurrency": 1}, {"requests_per_minute": 600}))
    if random.random() < 0.2:
        random.choice(list(agents.values()))[0].setdefault("fail", {"kind": "busy", "times": 2})
    return keys
