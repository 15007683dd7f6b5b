"""Facts about Claude Code that its users' rules and hooks rely on."""

import re

_STOPPING = ("stop_agent", "interrupt_agent")
# Tools of Claude Code, each with the rules for the tools here that do the same work. Where a tool
# has had several names, its current name comes first.
COUNTERPARTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Agent", "Task"), ("subagent", "subagent_fork", "spawn_teammate")),
    "SendMessage": ("send_message", "team_message"),
    "ListAgents": ("list_agents",),
    **dict.fromkeys(("TaskStop", "KillShell", "KillBash"), _STOPPING),
    "TaskOutput": ("wait_agent",),
    "TaskCreate": ("task_create",),
    "TaskGet": ("task_get",),
    "TaskList": ("team_status",),
    "TaskUpdate": ("task_update", "task_claim", "task_complete", "task_release"),
    "TeamCreate": ("spawn_teammate",),
    "TeamDelete": ("close_team",),
    "NotebookEdit": ("Edit(*.ipynb)",),
}
# The tools of present and earlier versions of Claude Code that have no tool of that name here. A
# rule that names one is not a misspelling.
CLAUDE_CODE_TOOLS = frozenset(
    (
        *COUNTERPARTS.keys() - {"Agent", "Task"},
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
# Other programs run or obey these files, so Claude Code asks before it changes one, in every mode
# except `bypassPermissions`.
SENSITIVE_FILES = (
    *(".git", ".gitconfig", ".gitmodules", ".claude", ".claude.json", ".mcp.json"),
    *(".vscode", ".idea", ".husky", ".devcontainer", ".devcontainer.json", ".cargo", ".yarn"),
    *(".bashrc", ".bash_profile", ".bash_login", ".bash_aliases", ".bash_logout", ".profile"),
    *(".zshrc", ".zprofile", ".zshenv", ".zlogin", ".zlogout", ".envrc", ".ripgreprc"),
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".pnp.cjs", ".pnp.loader.mjs", ".pnpmfile.cjs"),
    *("bunfig.toml", ".bunfig.toml", ".bazelrc", ".bazelversion", ".bazeliskrc", ".mvn"),
    *(".pre-commit-config.yaml", "lefthook.yml", "lefthook.yaml", ".lefthook.yml"),
    *(".lefthook.yaml", "gradle-wrapper.properties", "maven-wrapper.properties"),
    *("pyrightconfig.json", "**/.config/git"),
)
# This is how often `Stop` hooks can send an agent back to work in one run.
STOP_HOOK_RETURNS = 8


def names_there(builtin: str) -> list[str]:
    """The names in Claude Code of the tool that does the work of one of Retinue's own tools."""
    return [name for name, ours in COUNTERPARTS.items() if builtin in ours]


def mended_name(name: str) -> str:
    """The name of an MCP server or tool, with `_` for each character that vendors refuse."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
