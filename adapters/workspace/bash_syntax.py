"""Splits a Bash script into its simple commands.

The tree-sitter parser is made for editors, and in corner cases it reads a script differently from
Bash. So this module accepts only the syntax that it lists, and checks every token and every gap
between tokens again. Anything else raises `Unparsed`.
"""

import re
from contextlib import suppress
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from .commands import Command, Script, Word
from .here_documents import HereDocument, cut_out
from .shell_words import require, split_words
from .work_budget import WorkBudget

COMMAND_BYTES = 100_000
NESTING = 60

# The parser reads this many bytes at a time.
_READ_BYTES = 32
# What the budget pays for a script, for each read, for each report of the parser's progress (which
# comes after 100 steps), and for each node of the syntax tree.
_START_UNITS, _READ_UNITS, _PROGRESS_UNITS, _NODE_UNITS = 20, 3, 600, 5

_GROUPS = frozenset(
    {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command"}
    | {"redirected_statement", "variable_assignments", "command_substitution", "command_name"}
    | {"if_statement", "elif_clause", "else_clause", "while_statement", "do_group"}
    | {"process_substitution", "concatenation", "string", "herestring_redirect", "array"}
    | {"case_statement", "case_item"}
)
# These statements can change what a later command does, or run text as code, so each must be
# allowed by a rule of its own.
_STATEMENTS = frozenset(
    {"variable_assignment", "declaration_command", "unset_command", "test_command", "expansion"}
    | {"arithmetic_expansion", "subscript", "function_definition"}
)
_INSIDE_STATEMENTS = frozenset({"unary_expression", "binary_expression"})
_TOKENS = {
    "word": r"""(?:\\[^\n]|[^\s\\`'"$;&|<>()]++)++""",
    "number": r"-?\w+",
    "string_content": r"""(?:\\[^\n]|[^\\`"$]++|\$(?![\w({\[@*#?$!-]))*+""",
    "raw_string": r"'[^']*'",
    "ansi_c_string": r"\$'(?:\\.|[^\\']++)*+'",
    "simple_expansion": r"\$(?:[A-Za-z_]\w*|[0-9@*#?$!-])",
    "brace_expression": r"\{\d+\.\.\d+\}",
    "variable_name": r"\w+",
    "file_descriptor": r"\d+",
    "test_operator": r"-[a-zA-Z]+",
    **dict.fromkeys(("regex", "extglob_pattern"), r"""(?:[^\s\\`'"$;&<>()]++|\$$)++"""),
    "comment": r"#[^\n]*",
}
_BLANKS = re.compile(r"(?:[ \t]+(?:\\\n[ \t]*)*)?")
_HARMLESS_REDIRECT = re.compile(r"\d*(?:[<>]&(?:\d+|-)|(?:<|&?>>?) ?/dev/null)")
_OPERATORS = frozenset({"|", "|&", "&&", "||", ";", "&"})
# A script that has only these nodes runs each of its commands at most once, in the written order.
_SEQUENTIAL = frozenset(
    {"program", "list", "pipeline", "redirected_statement", "command", "command_name"}
    | {"file_redirect", "herestring_redirect", "concatenation", "string"}
)
_HOLDING_COMMANDS = frozenset(
    {"program", "list", "pipeline", "subshell", "compound_statement", "do_group", "case_item"}
    | {"if_statement", "elif_clause", "else_clause", "while_statement", "for_statement"}
    | {"command_substitution", "process_substitution"}
)
# In `0<<<a` and `{name}>a`, Bash takes the first word for a file descriptor. The parser does not.
_DESCRIPTOR, _LONGEST_DESCRIPTOR = re.compile(rb"(?:(?<![^\s;&|()`])\d++|\})\Z"), 50
_LITERAL_STRING = re.compile(r'''"(?:\\[^\n]|[^\\`$"]++|\$(?![\w({\[@*#?$!-]))*+"''')
# The usual way to write a commit message, after `cut_out` has replaced its here-document.
_QUOTED_DOCUMENT = re.compile(r"""("\$\(\s*cat *)< ''\s*\)\"""")


def parse(text: str, budget: WorkBudget) -> Script:
    """Parses a script, or raises `Unparsed` or `TooMuchWork`."""
    require(len(text) <= COMMAND_BYTES and not re.search(r"[\x00\x01\x7f\ud800-\udfff]", text))
    code, cuts = cut_out(text, budget)
    require(code.replace("\t", "").replace("\n", "").isprintable())
    source = code.encode()
    root = _parse(source, budget)
    require(not (source[: root.start_byte] + source[root.end_byte :]).strip())
    budget.spend(root.descendant_count * _NODE_UNITS)
    for offset, cut in cuts.items():
        _check_line_break(root, offset, cut.line_break)
    reader = _TreeReader(source, {offset: cut.document for offset, cut in cuts.items()})
    reader.read(root, 0)
    require(not reader.unmet)
    return reader.script


def _parse(source: bytes, budget: WorkBudget) -> Node:
    """Returns the root of a syntax tree that has no errors.

    On some text the parser needs quadratic time and memory, because it reads the same bytes again
    and again, or tries many ways to recover from an error. So it pays for each read and for its
    progress. The callbacks cannot raise through the parser, so they tell it to stop.
    """

    def read(offset: int, _: object) -> bytes:
        # A piece must end with a whole character. Otherwise the parser asks for that character
        # again, and crashes the process if the budget has just run out.
        piece = source[offset : offset + _READ_BYTES].decode(errors="ignore").encode()
        return piece if budget.allows(_READ_UNITS) else b""

    def must_stop(_: int, has_error: bool) -> bool:
        return has_error or not budget.allows(_PROGRESS_UNITS)

    is_valid = False
    with suppress(ValueError):  # The parser raises this when it is stopped.
        is_valid = not Parser(_bash()).parse(read, progress_callback=must_stop).root_node.has_error
    budget.spend(_START_UNITS)
    require(is_valid)
    # The nodes of the first tree would call `read` each time that their text is needed.
    return Parser(_bash()).parse(source).root_node


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


def _check_line_break(root: Node, operator: int, line_break: int) -> None:
    """Checks that Bash would begin to read a here-document at the line break after its operator.

    The line break must be between two commands, and in the same substitution as the operator.
    """
    at_operator, at_break = (
        root.descendant_for_byte_range(offset, offset + 1) for offset in (operator, line_break)
    )
    require(at_break and at_break.type in _HOLDING_COMMANDS)
    substitution = _substitution_around(at_break)
    require(substitution == _substitution_around(at_operator))
    require(substitution is None or not _text(substitution).startswith("`"))


def _substitution_around(node: Node | None) -> Node | None:
    while node and not node.type.endswith("_substitution"):
        node = node.parent
    return node


class _TreeReader:
    """Builds a `Script` from a syntax tree, and checks the syntax of each node.

    `unmet` holds the offsets of the here-documents whose redirections have not been met yet.
    """

    def __init__(self, source: bytes, documents: dict[int, HereDocument]) -> None:
        self.script = Script(documents=tuple(documents.values()))
        self.unmet = set(documents)
        self._source, self._documents = source, documents

    def read(self, node: Node, depth: int) -> None:
        kind, text, children, script = node.type, _text(node), node.children, self.script
        if not node.is_named:
            require(text == kind and text not in ("``", "((", "$["))
            script.parts += [text] if text in _OPERATORS else []
            return
        if kind in _TOKENS:
            require(re.fullmatch(_TOKENS[kind], text, re.DOTALL))
            return
        require(depth < NESTING)
        _check_gaps(node)
        if document := self._quoted_document(node):
            self.unmet.remove(document[0])
            script.implied.append(Command(("cat",)))
            return
        script.is_sequential &= kind in _SEQUENTIAL
        if kind == "command":
            script.parts.append(self._command(node))
            assigned = {each for each in children if each.type == "variable_assignment"}
            for each in assigned:
                _check_gaps(each)
            children = [
                part
                for each in children
                for part in (each.children if each in assigned else [each])
            ]
        elif kind in ("file_redirect", "herestring_redirect"):
            script.parts.append(self._redirection(node))
        elif kind == "for_statement":
            name = _text(children[1])
            script.parts += [] if name.islower() else [_statement(f"{name}=", more=True)]
            script.values += map(self._word, node.children_by_field_name("value"))
        elif kind in _STATEMENTS:
            script.parts += [] if re.fullmatch(r"\$\{\w+\}", text) else [_statement(text)]
            script.values += map(self._word, node.children_by_field_name("value"))
        else:
            require(kind in _GROUPS | _INSIDE_STATEMENTS)
            require(not (text.startswith("`") and kind == "command_substitution" and _nests(text)))
        for child in children:
            self.read(child, depth + 1)

    def _command(self, node: Node) -> Command:
        name = node.child_by_field_name("name")
        assigned = [each for each in node.children if each.type == "variable_assignment"]
        nodes = [*(name.children if name else ()), *node.children_by_field_name("argument")]
        command = Command.of([self._word(each) for each in nodes])
        # A program name with a space in it would look to the rules like a program and an argument.
        require(" " not in "".join(command.words[:1]))
        written = " ".join(map(_text, (*assigned, *nodes)))
        return command._replace(assignments=tuple(map(_text, assigned)), written=written)

    def _redirection(self, node: Node) -> Command:
        operator = next(each for each in node.children if not each.is_named)
        targets = [each for each in node.named_children if each.start_byte > operator.start_byte]
        before = self._source[max(node.start_byte - _LONGEST_DESCRIPTOR, 0) : node.start_byte]
        require(len(targets) <= 1 and not _DESCRIPTOR.search(before))
        words = [Word(operator.type, operator.type), *map(self._word, targets)]
        written = _text(node)[: operator.end_byte - node.start_byte]
        if operator.start_byte in self._documents and operator.type == "<":
            self.unmet.remove(operator.start_byte)
            document, written = self._documents[operator.start_byte], f"{written}<"
            words = [Word("<<", "<<"), Word("...", document.text if document.is_literal else None)]
        has_no_file = "<<" in written or _HARMLESS_REDIRECT.fullmatch(_text(node))
        return Command.of(words)._replace(
            kind="stream" if has_no_file else "redirection",
            written=" ".join((written, *(word.source for word in words[1:]))),
        )

    def _word(self, node: Node) -> Word:
        document = self._quoted_document(node)
        return Word(_text(node), document[1].rstrip("\n") if document else _literal(node))

    def _quoted_document(self, node: Node) -> tuple[int, str] | None:
        """Returns the offset and the text of the document, if the node is `"$(cat <<END ...)"`."""
        if node.type == "string" and (match := _QUOTED_DOCUMENT.fullmatch(_text(node))):
            offset = node.start_byte + len(match[1])
            if offset in self._documents:
                return offset, self._documents[offset].text
        return None


def _statement(text: str, *, more: bool = False) -> Command:
    return Command((text,), more, kind="statement", written=text)


def _nests(backticks: str) -> bool:
    """Returns whether a backtick substitution holds a backslash, a backtick or a `#`.

    The parser may misread such text, because Bash finds the closing backtick before it looks at
    quotes or comments.
    """
    return re.search(r"[\\`#]", backticks[1:-1]) is not None


def _check_gaps(node: Node) -> None:
    """Checks that the text between a node's children is what Bash would expect there.

    Words must be separated by blanks, and the parts of one word must not be. A command cannot
    contain a line break or a comment, because either would end the command.
    """
    source, start = node.text or b"", node.start_byte
    for before, after in pairwise(node.children):
        gap = source[before.end_byte - start : after.start_byte - start].decode()
        if node.type in ("concatenation", "variable_assignment"):
            require(not gap)
        elif node.type == "string":
            require(not gap.strip())
        elif node.type in ("command", "redirected_statement"):
            require(_BLANKS.fullmatch(gap) and (gap or _text(after)[0] in "<>&"))
            require(after.type not in ("comment", "subshell"))
        elif node.type.endswith("_redirect"):
            require(_BLANKS.fullmatch(gap))
        else:
            require(all(map(_BLANKS.fullmatch, gap.replace(" \\\n", " ").split("\n"))))
            require(gap or after.type != "comment")


def _literal(word: Node) -> str | None:
    """Returns the word without its quotes, or None if Bash would expand any part of the word."""
    parts = word.children if word.type == "concatenation" else [word]
    if any(part.type == "string" and not _LITERAL_STRING.fullmatch(_text(part)) for part in parts):
        return None
    if _may_expand("".join("x" if p.type in ("string", "raw_string") else _text(p) for p in parts)):
        return None
    # Inside double quotes, Bash also takes a backslash away before these two characters.
    pieces = (
        re.sub(r"\\([$`])|(\\.)", r"\1\2", _text(each)) if each.type == "string" else _text(each)
        for each in parts
    )
    require(len(words := split_words("".join(pieces))) == 1)
    return words[0]


def _may_expand(word: str) -> bool:
    """Returns whether the unquoted parts of a word have a character that Bash might expand."""
    if re.search(r"[$`*?\[]|[<>]\(", word) or word.startswith("~"):
        return True
    after_braces = (line.partition("{")[2] for line in word.split("\n")) if "{" in word else ()
    return any("," in rest or ".." in rest for rest in after_braces)


def _text(node: Node) -> str:
    return (node.text or b"").decode()
