"""Draws one frame of the live tree: what each agent is doing, for how long and at what cost."""

from rich.cells import cell_len
from rich.text import Text

from ..domain.values.usage import Usage
from ..projections.views.doing import Doing
from ..projections.views.progress import AgentProgress, TreeProgress
from .agent_table import waits
from .display import SHORT_ID, STYLES, cost_figure, one_line, spent, token_figure
from .tree_layout import GAP, TreeColumn, lay_out, row_starts, shortened

# Below the tree, there is a line for each of this many reasons for which agents are held up.
WAITS_SHOWN = 2
# The heading, the totals, the reasons, and a line for the cursor.
OTHER_LINES = 3 + WAITS_SHOWN
# Work that has gone on for this many seconds is shown with its own duration, if there is room.
# Slow work is shown with its duration even if its detail must be cut for that.
NOTICEABLE_SECONDS, SLOW_SECONDS = 3, 10
_LONGEST_STATE = len("needs an answer")
# The start of a command or a path says something in fewer cells than the start of a phrase does.
_LEAST_SUBJECT_WIDTH, _LEAST_PHRASE_WIDTH = 5, 14
_STYLES = STYLES | dict.fromkeys(("needs approval", "needs an answer"), "bold yellow")


def frame(progress: TreeProgress, width: int) -> list[Text]:
    """Returns the lines of the frame. No line is wider than `width`."""
    shown = progress.shown
    tree = row_starts([(each.row.id, each.shown_under) for each in shown], [*map(_label, shown)])
    for_doing = len(GAP) + max(_LONGEST_STATE, width * 3 // 8)
    lines = lay_out(tree, _choices_of_columns(progress), width, for_doing).texts()
    room = width - lines[0].cell_len - len(GAP)
    lines[0].append(f"{GAP}doing")
    for line, each in zip(lines[1:], shown, strict=True):
        line.append(GAP).append(_doing(each.doing, progress.now, room))
    lines.append(Text(_totals(progress, width), "dim"))
    lines += [Text(line, "yellow") for line in waits([each.row for each in shown], WAITS_SHOWN)]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return lines


def _label(agent: AgentProgress) -> str:
    """The label. A mark before it says that the agent's parent is not shown."""
    return ("" if agent.shown_under == agent.row.parent_id else "…/") + agent.row.label


def _choices_of_columns(progress: TreeProgress) -> list[list[TreeColumn]]:
    """The columns to show, from the widest choice to the narrowest."""
    rows = [each.row for each in progress.shown]
    ids = TreeColumn("id", [row.id[:SHORT_ID] for row in rows], "dim")
    # The least widths keep the columns still while their figures grow.
    durations = [_duration(each.seconds) for each in progress.shown]
    time = TreeColumn("time", durations, is_figure=True, least_width=5)
    tokens = TreeColumn("own tokens", [token_figure(row.usage) for row in rows], is_figure=True)
    spending = [tokens]
    if any(row.usage.cost_usd for row in rows):
        spending.append(TreeColumn("own cost", [_cost(row.usage) for row in rows], is_figure=True))
    places = [_place(each) for each in progress.shown]
    place = [TreeColumn("runs on", places, "dim")] if any(places) else []
    return [
        [ids, *place, time, *spending],
        [ids, time, *spending],
        [ids, time, spending[-1]],
        [ids, time],
        [ids],
    ]


def _place(agent: AgentProgress) -> str:
    """The provider and the placement, unless they are the usual ones."""
    facts = (agent.row.provider, agent.row.placement)
    return one_line(", ".join(f for f in facts if f and f not in ("spawn", "fork", "local")))


def _cost(usage: Usage) -> str:
    """The cost, or the tokens if their price is not known."""
    if usage.cost_usd or not usage.total_tokens:
        return cost_figure(usage)
    tokens = usage.total_tokens
    size, unit = (10**6, "M") if tokens >= 10**6 else (1000, "k") if tokens >= 1000 else (1, "")
    return f"{'~' if usage.estimated_calls else ''}{round(tokens / size)}{unit} tok"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, hours, days = int(seconds // 60), int(seconds // 3600), int(seconds // 86400)
    if hours:
        return f"{days}d{hours % 24:02}h" if days else f"{hours}h{minutes % 60:02}m"
    return f"{minutes}m{int(seconds % 60):02}s" if minutes else f"{int(seconds)}s"


def _doing(doing: Doing, now: float, width: int) -> Text:
    """The state, and as much of its detail and its duration as there is room for."""
    state, detail = one_line(doing.state), one_line(doing.detail)
    style = "bold cyan" if doing.is_tool else _STYLES.get(state, "cyan")
    text = Text.assemble((shortened(state, width), style))
    room, wanted = width - text.cell_len - 1, cell_len(detail)
    seconds = 0 if doing.since is None else now - doing.since
    duration = f" ({_duration(seconds)})" if seconds >= NOTICEABLE_SECONDS else ""
    if room - len(duration) < (
        wanted if seconds < SLOW_SECONDS else min(wanted, _LEAST_PHRASE_WIDTH)
    ):
        duration = ""
    least = _LEAST_SUBJECT_WIDTH if doing.is_tool else _LEAST_PHRASE_WIDTH
    if detail and room >= min(wanted, least):
        text.append(f" {shortened(detail, room - len(duration))}")
    return text.append(duration, "dim")


def _totals(progress: TreeProgress, width: int) -> str:
    """The line of totals, in the longest wording that fits."""
    usage, hidden = progress.usage, progress.agents - len(progress.shown)
    total = "total, with the source's before the cut:" if progress.has_branch else "total:"
    brief = cost_figure(usage) if usage.cost_usd else f"{token_figure(usage)} tokens"
    brief += "+" if usage.unanswered_calls else ""
    count = f"{progress.unfinished:,} of {progress.agents:,} unfinished"
    not_shown = f"{hidden:,} not shown" if hidden else ""
    wordings = [
        [f"{total} {spent(usage)}", count, not_shown],
        [f"{total} {brief}", count, not_shown],
        [f"{total} {brief}", not_shown],
        [not_shown or count],
    ]
    lines = [" · ".join(filter(None, facts)) for facts in wordings]
    return next((line for line in lines if len(line) <= width), lines[-1])
