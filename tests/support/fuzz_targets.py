"""The parsers and scanners that are fuzzed, each with the tokens of its own language.

A target's function takes a text and an empty folder. It suppresses the errors that its parser is
documented to raise, so any exception that escapes is a fault.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from retinue import Policy
from retinue.adapters.config.literal_secrets import refuse_secrets
from retinue.adapters.config.loader import load_config
from retinue.adapters.definitions.sources import discover
from retinue.adapters.providers.questions import bash_arguments
from retinue.adapters.tools.files import FILE_TOOLS
from retinue.adapters.tools.search_patterns import PatternSearch
from retinue.adapters.tools.shell import BASH
from retinue.adapters.workspace import call_subjects
from retinue.domain.errors import InvalidInput, LimitExceeded
from retinue.domain.values.authority import Authority
from retinue.domain.values.hooks import Hook
from retinue.domain.values.judging import judge
from retinue.domain.values.messages import Message, ToolCall, ToolResult, truncate
from retinue.domain.values.permission_rules import first_touching, parse_rule
from retinue.domain.values.subjects import Folders, Subject
from retinue.domain.values.wording import WORDING
from retinue.engine.inputs.redaction import Redactor
from retinue.projections.conversation.framing import as_summary
from retinue.projections.views.git_activity import operations
from support.streams import streamed


class Target(NamedTuple):
    """A function to fuzz. Its inputs are made of `tokens`, inside one of the `frames`.

    A frame is a text in which `…` stands for the generated part. `size` is the smallest size of
    input at which growth is measured.
    """

    function: Callable
    tokens: tuple[str, ...]
    frames: tuple[str, ...] = ("…",)
    size: int = 2000


def _tokens(text, *more):
    """Splits the text at white space, with `·` for a space and `¶` for a line break in a token."""
    written = (token.replace("·", " ").replace("¶", "\n") for token in text.split())
    return (*written, *more, "a", "a§", "1", " ", "\n", "\t", "é", "İ", "\0")


REDACT = Redactor(["a a a a", "abab", "two\nlines", *(f"{n:x}-hidden" for n in range(200))], {})
RULES = ("Bash(rm *)", "Bash(* -f * x)", "Read(.env)", "Read(**/a*/**/*.key)")
LAYERS = Authority.of(Policy(deny=RULES, allow=["Bash(a*)", "Read(a/**)"])).layers


def judge_command(text, folder):
    judge(
        LAYERS,
        BASH.spec,
        call_subjects.subjects(BASH.spec, {"command": text}, Folders(str(folder))),
    )


def judge_path(text, folder):
    spec = FILE_TOOLS["Read"].spec
    judge(LAYERS, spec, call_subjects.subjects(spec, {"file_path": text}, Folders(str(folder))))


def judge_subjects(text, folder):
    subjects = [Subject(text=each, partial=each.endswith(" ")) for each in text.split("\n")]
    for spec in (BASH.spec, FILE_TOOLS["Read"].spec):
        judge(LAYERS, spec, subjects)


def match_rule(text, folder):
    try:
        rule = parse_rule(text)
    except ValueError:
        return
    for subject in (Subject(text=text[5:100]), Subject(text="a/" * 50, partial=True)):
        rule.names("a" * 64)
        rule.covers(rule.tool, subject)
        first_touching([rule], rule.tool, [subject])


def find_literal_secrets(text, folder):
    with suppress(ValueError):
        refuse_secrets((), [Hook(event="Stop", command=text)], REDACT)


def read_configuration(text, folder):
    (folder / "retinue.toml").write_text(text)
    with suppress(InvalidInput):
        load_config(folder, user=False)


def definition_reader(name):
    def read_definition(text, folder):
        (folder / name).write_text(text)
        discover(load_config(None, user=False), [folder / name], user=False, redact=REDACT)

    return read_definition


def scan_git_activity(text, folder):
    call = ToolCall(id="1", name="Bash", arguments={"command": text})
    result = ToolResult(call_id="1", name="Bash", text=text, is_error=False)
    operations([Message(role="assistant", parts=(call,)), Message(role="tool", parts=(result,))])


def frame_and_truncate(text, folder):
    as_summary(text, WORDING)
    truncate(text, len(text) // 2)


def compile_expression(text, folder):
    with suppress(InvalidInput, LimitExceeded):
        PatternSearch().expression(text[:4000])


def compile_glob(text, folder):
    with suppress(InvalidInput, LimitExceeded):
        PatternSearch().glob(text[:1000], at_any_depth=True)


SHELL = _tokens(
    r"""
    ; | && & ( ) {· ;} { } , .. $( $(( )) ${ ${a:- $a $ ` ' " \ \¶ '' "a" $' <( @( [ ] [[· ·]] =~ #
    * ~ ! < > 2>&1 <<< <<E¶ <<'E'¶ ¶E¶ <<a· = A=1· A=/· a· a| a; a§; a() if· ;then· ;fi case·a·in·
    ;; ·esac for·a·in· eval· sudo· env· xargs· sh·-c· find· -exec· git· -c· -/· -S watch· trap· /
    """,
    "\ud800",
)
SHELL_FRAMES = (
    *("…", "…a", "echo …", "echo '…'", 'echo "…"', "cat <<E\n…\nE", "sudo …", "git …"),
    *("sh -c '…'", "find …", "[[ a =~ … ]]", "case a in …", "echo {…"),
    *("cat …", "cd …; ls", "rm …", "grep -r …", "git log …", "awk '…'"),
)
SECRETS = _tokens(
    r"""
    eyJ éeyJ .eyJ eyJaaaaaaaa . - _ sk- ésk- sk_live_ ghp_ github_pat_ glpat- AKIA AIza xox xoxb-
    :// : @ / \n " -----BEGIN·PRIVATE·KEY----- -----END·PRIVATE·KEY----- -----BEGIN ----- a· ab two¶
    -hidden
    """,
    *("A" * 59, "A" * 60, "\ud800"),
)
PATHS = _tokens(r"/ a/ ../ ./ // . ~ ~/ * .env .key .retinue/worktrees/a/ .git/ \ ", "\ud800")
TOML = _tokens(
    r'''
    . a. "a". 'a'. = a§=1¶ [ ] [[ ]] { } {a= , " ' """ \ \u0000 # 0x 9999999999 1e999 nan true
    2020-01-01 ( ) ()· * / ../ ~ ${ ${a} "a§", Bash Bash(a§), delegate. {delegate= deny=["a"]
    a{99999999999} [a§]¶ [[hooks]]¶ [mcp_servers.a§]¶command="a"¶ [providers.a§]¶
    '''
)
CONFIGURATION_FRAMES = (
    *("…", "…a=1", "[…a]", "model=…", "approval_timeout=…", "[policy]\n…", "[policy.…delegate]"),
    *("[policy]\ndeny=[…]", "[policy]\ndeny=['…']", "[definitions]\ndirs=['…']", "providers=…"),
    *("[[hooks]]\nevent='Stop'\ncommand='a'\nmatcher='…'", "[mcp_servers.a]\ncommand='…'"),
    *("[mcp_servers.a]\nurl='http://…'", "[mcp_servers.a]\ncommand='a'\nstartup_timeout_ms=…"),
)
TOML_DEFINITION_FRAMES = tuple(
    f"description='a'\nprompt='a'\n{rest}"
    for rest in (
        *("…", "tools='a…'", "disallowedTools='…'", "sandbox_mode=…", "sandbox_mode.…a=1"),
        *("skills='…'", "maxTurns=…", "mcpServers=…", "[[hooks.Stop]]\ntype.…a=1", "name='…'"),
    )
)
YAML = _tokens(
    r"""
    : :· -· ?· [ ] { } , " ' \ \U \UFFFFFFFF \ud800 \0 # | > &a *a !a % --- ¶---· ¶...¶ ¶· ¶a§:· ( )
    ()· Bash Bash(a§), tools: ¶tools:· user: 9999999999 null {a:· a{99999999999}
    """
)
MARKDOWN_FRAMES = (
    *("…", "---\n…", "---\ndescription: …\n---\na", '---\ndescription: "…"\n---\na'),
    *(
        f"---\ndescription: a\n{rest}\n---\na"
        for rest in (
            *("…", "tools: …", "disallowedTools: …", "skills: …", "delegate: …", "other: …"),
            *("maxTurns: …", 'name: "…"', "color: …", 'mcpServers: {a: {command: "…"}}'),
            *("hooks: …", "hooks: {Stop: {command: a, matcher: '…'}}", "model: a\n--- …"),
        )
    ),
)
# An unclosed `\g<` is left out. The parser of `regex` needs quadratic time for it, but that parser
# shares the GIL, and a pattern has at most 4,000 characters.
EXPRESSION = _tokens(
    r"""
    ( ) (?: )+ ){2} ){9,} (?= (?<= (?> (?| (?# (?x) (?i) (?fi) (?r) (?V1) (?R) (?1) (?(1) (?P<a>
    (*SKIP) [ ] [^ [a-z] [[:alpha:]] -- && { } {99} {e<=1} , + * ? | . ^ $ # \ \1 \b \X \K \g<1> \p{
    \N{ \L<a> \U \x 9999999999
    """
)

TARGETS = {
    "command": Target(judge_command, SHELL, SHELL_FRAMES),
    "outside command": Target(
        lambda text, folder: bash_arguments(text, None, folder), SHELL, SHELL_FRAMES
    ),
    "path": Target(judge_path, PATHS, size=250),
    "subjects": Target(judge_subjects, (*PATHS, "rm ", " -f ", "a§\n")),
    "rule": Target(
        match_rule,
        _tokens(r"( ) * ** **/ / [ ] [! - ? , :* \ && ~~ a( mcp__"),
        ("…", "Bash(…)", "Read(…)", "Task(…)"),
    ),
    "redaction": Target(lambda text, _: (REDACT(text), REDACT.stable_length(text)), SECRETS),
    "stream": Target(lambda text, _: streamed(REDACT, text, 4), SECRETS, size=1000),
    "literal secrets": Target(
        find_literal_secrets, _tokens(r"""${ } -- - _ = :· Bearer· token key " ' ? /""")
    ),
    "configuration": Target(read_configuration, TOML, CONFIGURATION_FRAMES),
    "TOML definition": Target(definition_reader("a.toml"), TOML, TOML_DEFINITION_FRAMES),
    "Markdown definition": Target(definition_reader("a.md"), YAML, MARKDOWN_FRAMES),
    "git activity": Target(
        scan_git_activity,
        (*SHELL, "To ", "://", "@", " -> ", "[a ", "abcd", "-n", "https://a/", "<<-"),
        ("…", "git commit; git push; gh pr create\n…", "git push …"),
    ),
    "framing": Target(frame_and_truncate, _tokens("< > & { } {text} </summary> 🦀")),
    "Grep pattern": Target(compile_expression, EXPRESSION, size=250),
    "Glob pattern": Target(
        compile_glob, _tokens(r"* ** **/ / ? [ ] [! - { } , {a,b} {1..9} .. \ ! [:alpha:]"), size=60
    ),
}
