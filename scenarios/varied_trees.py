"""Generates random scenarios that draw on every feature of the engine.

`random_trees.py` generates plainer trees. That generator never changes, so that a number which
somebody has written down keeps its meaning. This one gains each new feature of the engine.
"""

from random import Random
from typing import Any, TypeAlias, TypeVar

from .format import ROOT, Scenario
from .random_trees import TOOLS

T = TypeVar("T")
_Keys: TypeAlias = dict[str, Any]

MAX_AGENTS = 4
_TOOLS = TOOLS | {"page": {"effect": "read", "returns": "A long page. " * 150}}
_WAITS: list[_Keys] = [
    {"ask": "Which?", "timeout": 0.005},
    {"ask": "Which?", "timeout": 2.5},
    {"receive": "news", "timeout": 2.5},
    {"sleep": 0.002},
    {"sleep": 2.5},
    {"delegate": "helper of a tool"},
    {"record": "pay"},
    {"record": "look", "idempotent": True},
]
_SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
_AGENT_TYPES = {
    "tester": {"mcp_servers": {"browser": ["click"]}},
    "planner": {"permission_mode": "plan"},
    "auditor": {"mcp_servers": {"ledger": []}, "required_mcp_servers": ["ledger"]},
}
_ENDINGS: list[_Keys] = [
    {"finish": "length"},
    {"finish": "refusal"},
    {"fail": {"kind": "permanent"}},
    *({"fail": {"kind": kind, "times": 1}} for kind in ("passing", "busy", "context-full")),
]
_BUDGETS: list[_Keys] = [
    {"max_running": 2},
    {"max_agents": 2},
    {"max_tokens": 300},
    {"max_seconds": 0.02},
    *({"max_running": places, "when_full": "queue"} for places in (1, 1, 2)),
]
_POLICIES: list[_Keys] = [
    {"ask": ["save", "look"]},
    {"deny": ["pay", "wipe"]},
    {"allow": ["wipe", "mcp__docs"]},
    {"mode": "dontAsk"},
]
_HOOKS: list[_Keys] = [
    *({"event": "Stop", "says": says} for says in ("pass", "again")),
    *({"event": "PreToolUse", "says": says} for says in ("pass", "pass", "ask", "deny")),
    *({"event": "PostToolUse", "says": says} for says in ("pass", "deny")),
]


def varied_tree(number: int) -> Scenario:
    """Generates a scenario from a number. It has no expectations, and no step of it hangs."""
    return Scenario.model_validate(_TreeMaker(number).scenario())


class _TreeMaker:
    """Chooses the features of one tree, and then writes scripts that use those features."""

    def __init__(self, number: int) -> None:
        self._number, self._random = number, Random(f"varied tree {number}")
        self._agents: dict[str, list[_Keys]] = {}
        self._teammates: list[str] = []
        self._has_team, self._has_provider = self._chance(0.25), self._chance(0.3)
        self._has_servers, self._has_schema = self._chance(0.2), self._chance(0.15)
        self._has_waits, self._steers = number % 5 == 4, number % 3 == 2

    def scenario(self) -> _Keys:
        self._script(ROOT)
        choice, sometimes = self._random.choice, self._sometimes
        approver = choice((None, "approves", "approves", "denies", "always", "defer"))
        deploy = {
            "tools": {"look": {"effect": "write"}, "save": {"needs_approval": True}},
            "instructions": sometimes(0.5, "These instructions are new."),
            "policy": sometimes(0.5, *_POLICIES),
            "agent_types": sometimes(0.3, _AGENT_TYPES | {"writer": {"prompt": "Write."}}),
        }
        return {
            "name": f"varied tree {self._number}",
            "prompt": "Go.",
            "actions": [self._action() for _ in range(choice((0, 0, 1, 2, 3, 4)))],
            "agents": self._agents | {"*": [{"say": "Done."}]},
            "tools": _TOOLS | (self._waiting_tools() if self._has_waits else {}),
            "team": self._has_team,
            "coordinator": self._chance(0.05),
            "providers": ["helper"] * self._has_provider,
            "mcp_servers": {"docs": ["search"]} if self._has_servers else {},
            "agent_types": _AGENT_TYPES if self._has_servers else {},
            "output_schema": _SCHEMA if self._has_schema else None,
            "background_mode": choice(("continuable", "continuable", "one-shot")),
            "placement": sometimes(0.15, "process", "process", "remote"),
            "budget": sometimes(0.4, *_BUDGETS),
            "model_limit": sometimes(0.2, {"concurrency": 1}, {"requests_per_minute": 600}),
            "limits": {"recoveries": choice((2, 100, 100, 100))}
            | (sometimes(0.15, {"context_tokens": 3600}) or {}),
            "policy": sometimes(0.3, *_POLICIES),
            "approver": approver,
            "approval_timeout": choice((0.01, 0.1)) if approver == "defer" else None,
            "hooks": self._random.sample(_HOOKS, choice((0, 0, 0, 1, 2))),
            "worktrees": choice(("untouched", "untouched", "changed", "impossible")),
            "after_crash": sometimes(0.25, deploy),
            "erase": self._chance(0.02),
        }

    def _waiting_tools(self) -> _Keys:
        """Tools that wait. Each wait has a time limit, because an action may come too early."""

        def tool(**flags: object) -> _Keys:
            waits = self._random.sample(_WAITS, self._random.randint(1, 3))
            return {"waits": [each | {"together": self._chance(0.4)} for each in waits], **flags}

        return {"poll": tool(effect="read"), "order": tool(effect="write", idempotent=True)}

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _sometimes(self, probability: float, *values: T) -> T | None:
        return self._random.choice(values) if self._chance(probability) else None

    def _script(self, label: str, *, is_outside: bool = False) -> None:
        """Adds the script of one agent, and of each child that the agent starts."""
        random, steps, children = self._random, self._agents.setdefault(label, []), list[str]()
        for step in range(
            random.randint(1, 4) if label in (ROOT, *self._teammates) else random.randint(0, 2)
        ):
            calls = [self._child(label, children)] if label == ROOT and step == 0 else []
            if calls and self._has_team:
                calls.insert(0, {"task_create": {"subject": "Draft"}})
            elif label in self._teammates and step == 0 and self._chance(0.6):
                calls.append({"task_claim": {"task_id": 1}})
            for _ in range(random.randint(1, 2)):
                calls.append(self._tool_call() if is_outside else self._call(label, children))
            steps.append({"calls": calls, "seconds": random.choice((0, 0, 0.002, 0.01))})
        if label in self._teammates and self._chance(0.3):
            steps.append({"calls": [{"submit_plan": {"plan": f"The plan of {label}."}}]})
        if label == ROOT and self._has_schema:
            steps.append({"calls": [{"structured_output": {"count": 3}}, self._tool_call()]})
        steps.append({"say": f"{label} is done.", **(self._sometimes(0.3, *_ENDINGS) or {})})
        if label == ROOT or label in self._teammates:
            steps += self._answers_in_a_team(label)

    def _call(self, label: str, children: list[str]) -> _Keys:
        choice, roll = self._random.choice, self._random.random()
        if self._has_team and label in (ROOT, *self._teammates) and self._chance(0.55):
            return self._team_call(label)
        if roll < 0.25 and len(self._agents) < MAX_AGENTS:
            return self._child(label, children)
        if roll < 0.55 and children:
            return self._control(choice(children))
        if roll < 0.4:
            report = {"message": "News.", "wake": self._chance(0.5)}
            return choice(({"report": report}, {"list_agents": {}}))
        return self._tool_call()

    def _tool_call(self) -> _Keys:
        remote = ["mcp__docs__search", "mcp__browser__click"] * self._has_servers
        waiting = ["poll", "order"] * 3 * self._has_waits
        return {self._random.choice([*_TOOLS, *remote, *waiting]): {}}

    def _control(self, child: str) -> _Keys:
        choices: list[tuple[str, _Keys]] = [
            ("send_message", {"message": "More.", "steer": self._steers}),
            ("wait_agent", {"timeout": self._sometimes(0.3, 0.001)}),
            ("interrupt_agent", {}),
            ("stop_agent", {}),
        ]
        tool, more = self._random.choice(choices)
        return {tool: {"agent_id": child, **more}}

    def _child(self, parent: str, children: list[str]) -> _Keys:
        children.append(child := f"agent{len(self._agents)}")
        arguments: _Keys = {"prompt": "Go."}
        if self._has_team and parent == ROOT and self._chance(0.8):
            tool = "spawn_teammate"
            self._teammates.append(child)
            arguments |= {"name": child, "plan_required": self._chance(0.4)}
        else:
            outside = ["subagent_helper"] * 4 * self._has_provider
            tool = self._random.choice(["subagent", "subagent", "subagent_fork", *outside])
            arguments |= {"description": child, "run_in_background": self._chance(0.65)}
        if tool != "subagent_fork" and self._chance(0.2):
            arguments["isolation"] = "worktree"
        if tool in ("subagent", "spawn_teammate") and self._has_servers:
            arguments["agent_type"] = self._sometimes(0.7, *_AGENT_TYPES)
        self._script(child, is_outside=tool == "subagent_helper")
        return {tool: arguments}

    def _team_call(self, label: str) -> _Keys:
        choice = self._random.choice
        task, teammate = {"task_id": choice((1, 1, 2))}, choice(self._teammates or ["nobody"])
        calls: list[_Keys] = [
            {"task_create": {"subject": "Draft", "blocked_by": choice(([], [], [1]))}},
            {"task_update": task | {"revision": choice((1, 2)), "subject": "Polish"}},
            {"task_release": task},
            {"team_message": {"to": choice(("lead", "*", teammate)), "message": "Hello."}},
        ]
        if label == ROOT:
            calls += [{"task_create": {"subject": "Read", "owner": teammate}}, calls[0]]
            calls += [{"request_shutdown": {"name": teammate}}] * 2 + [{"close_team": {}}]
        else:
            calls += [{"task_claim": task}, {"submit_plan": {"plan": f"The plan of {label}."}}] * 2
            calls += [{"task_complete": task}] * 2
        return choice(calls)

    def _answers_in_a_team(self, label: str) -> list[_Keys]:
        """The steps with which a lead answers plans, and a teammate a request to shut down."""

        def answer(upon: str, tool: str, request: str) -> _Keys:
            arguments = {"request_id": request, "approve": self._chance(0.6)}
            return {"upon": upon, "calls": [{tool: arguments}]}

        if label != ROOT:
            return [answer("shutdown_request", "answer_shutdown", f"{label}-shutdown1")]
        return [
            answer(f"plan of {each}", "answer_plan", f"{each}-plan1") for each in self._teammates
        ]

    def _action(self) -> _Keys:
        choice = self._random.choice
        label, idle = choice(list(self._agents)), {"when": {ROOT: "idle"}}
        hired = {"delegate": "hired", "message": "Help.", "budget": self._sometimes(0.3, *_BUDGETS)}
        background = {"description": "called", "prompt": "Go.", "run_in_background": True}
        actions: list[_Keys] = [
            {"send": label, "message": "One more thing.", "steer": self._steers},
            *({verb: label} for verb in ("interrupt", "stop", "approve", "deny", "set_model")),
            {"resume": label} | choice((idle, {})),
            hired
            | {"route": choice(("foreground", "job", "continuable", "teammate"))}
            | choice((idle, {})),
            {"set_budget": label, "budget": choice(_BUDGETS)},
            {"record": "note", **idle},
            {"acknowledge": ROOT, **idle},
            {"call": "subagent", "arguments": background, **idle},
        ]
        actions += [{"answer": label, "value": "This."}, {"signal": "news"}] * 4 * self._has_waits
        actions += [{"remove_worktree": label, **idle}] * (self._number % 7 == 6)
        for _ in range(4 * self._has_team):
            [(tool, arguments)] = self._team_call(ROOT).items()
            actions.append({"team": tool, "arguments": arguments} | choice((idle, {})))
        action, seconds = choice(actions), choice((0, 0.001, 0.003, 0.01))
        if self._has_waits and self._chance(0.4):  # By then, a tool has been put to rest.
            seconds = 1.5
        return action | {"optional": True, "seconds": seconds}
