"""The names of Claude Code's own tools, and the tools here that do the same work."""

from ...domain.values.permission_rules import Rule, parse_rule

_STOPPING = ("stop_agent", "interrupt_agent")
# The tools that an author expects to be denied too, when a rule denies a tool of Claude Code.
COUNTERPARTS: dict[str, tuple[str, ...]] = {
    "SendMessage": ("send_message", "team_message"),
    "ListAgents": ("list_agents",),
    "TaskStop": _STOPPING,
    "KillShell": _STOPPING,
    "KillBash": _STOPPING,
    "TaskOutput": ("wait_agent",),
    "TaskCreate": ("task_create",),
    "TaskGet": ("task_get",),
    "TaskList": ("team_status",),
    "TaskUpdate": ("task_update", "task_claim", "task_complete", "task_release"),
    "TeamCreate": ("spawn_teammate",),
    "TeamDelete": ("close_team",),
    "NotebookEdit": ("Edit(*.ipynb)",),
}
# The tools of present and earlier versions of Claude Code that have no tool of that name here.
CLAUDE_CODE_TOOLS = frozenset(
    (
        *COUNTERPARTS,
        *("AgentOutputTool", "Artifact", "AskUserQuestion", "BashOutput", "BashOutputTool"),
        *("CronCreate", "CronDelete", "CronList", "EnterPlanMode", "EnterWorktree"),
        *("ExitPlanMode", "ExitWorktree", "LS", "LSP", "ListMcpResourcesTool", "ListPeers"),
        *("Monitor", "MultiEdit", "NotebookRead", "PowerShell", "PushNotification", "REPL"),
        *("ReadMcpResourceDirTool", "ReadMcpResourceTool", "RemoteTrigger", "ReportFindings"),
        *("ScheduleWakeup", "SendUserFile", "SendUserMessage", "Skill", "SlashCommand", "Sleep"),
        *("StructuredOutput", "SubagentHandback", "TodoRead", "TodoWrite", "ToolSearch"),
        *("WaitForMcpServers", "WebFetch", "WebSearch", "Workflow"),
    )
)
# A pattern on one of these tools is a path, so it also holds for the file tool here.
_FILE_TOOLS = {"MultiEdit": "Edit", "NotebookEdit": "Edit", "NotebookRead": "Read"}


def counterparts(denial: str) -> tuple[str, ...]:
    """Returns the deny rules that give a deny rule for a tool of Claude Code its effect here.

    A plain `MultiEdit` has no counterpart, because denying it leaves `Edit` in Claude Code too.
    """
    rule = parse_rule(denial)
    if rule.pattern and rule.tool in _FILE_TOOLS:
        return (str(Rule(_FILE_TOOLS[rule.tool], rule.pattern)),)
    return COUNTERPARTS.get(rule.tool, ())
