"""The arguments and options that the commands run, spawn and mcp share."""

from typing import Annotated

import typer

from ..domain.values.resources import Placement

PromptText = Annotated[
    str,
    typer.Argument(
        metavar="PROMPT", help="The task for the agent. Pass - to read the task from stdin."
    ),
]
OptionalPrompt = Annotated[
    str | None,
    typer.Argument(
        metavar="PROMPT",
        help="The task for the agent. Pass - to read the task from stdin. With --continue, leave it"
        " out to finish the work that was cut short.",
    ),
]
Continue = Annotated[
    bool,
    typer.Option("--continue", help="Continue the latest root that was started in this folder."),
]
BriefingOption = Annotated[
    bool | None,
    typer.Option(
        "--briefing/--no-briefing",
        help="Tell agents how to work, their role, their folder, and the project's AGENTS.md and"
        " CLAUDE.md.  [default: on for a new root]",
    ),
]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model",
        envvar="RETINUE_MODEL",
        metavar="MODEL",
        help="The model to use: anthropic:NAME, openai:NAME or openai-chat:NAME. An example"
        " is anthropic:claude-sonnet-5-5.",
    ),
]
RootName = Annotated[
    str | None,
    typer.Option(
        "--root",
        metavar="NAME",
        help="Continue the root agent with this name, or create it if it does not exist."
        "  [default: a new root]",
    ),
]
Key = Annotated[
    str | None,
    typer.Option(
        "--key",
        metavar="KEY",
        help="Make the command safe to repeat. A later command with the same key finishes"
        " this command's work or prints its result, and starts no new work.",
    ),
]
MaxDepth = Annotated[
    int | None,
    typer.Option(
        min=0,
        metavar="N",
        help="Limit how many levels of descendants the root may have.  [default: 3]",
    ),
]
MaxAgents = Annotated[
    int | None,
    typer.Option(min=0, metavar="N", help="Limit how many descendants the root may have."),
]
MaxRunning = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Limit how many descendants work at the same time. The others wait in a queue.",
    ),
]
TokenBudget = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Limit how many tokens the whole tree may use."),
]
MaxCost = Annotated[
    float | None,
    typer.Option(
        min=0, metavar="USD", help="Limit what the whole tree may spend on models, in US dollars."
    ),
]
AgentTypeOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Give the agent this type. `retinue definitions` lists the types."
    ),
]
PlacementOption = Annotated[
    Placement | None,
    typer.Option(
        "--placement",
        help="Choose where children run: in this process (local), each in its own process or"
        " tmux pane, or on a `retinue worker` (remote).  [default: local]",
    ),
]
TeamOption = Annotated[
    bool | None,
    typer.Option(
        "--team/--no-team",
        help="Let the root lead a team, whose members share a task board and send each other"
        " messages.",
    ),
]
Coordinator = Annotated[
    bool | None,
    typer.Option(
        "--coordinator/--no-coordinator",
        help="Make the root a coordinator, which only delegates and leaves the other tools"
        " to its children.",
    ),
]
Defer = Annotated[
    bool,
    typer.Option(
        "--defer-approvals",
        help="Make a tool call that needs approval wait until somebody runs `retinue"
        " approve` or `retinue deny`. By default, you are asked at the terminal, or the"
        " call is denied if there is no terminal.",
    ),
]
