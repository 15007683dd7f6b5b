"""Learns from a server's refusals which parts of a request to leave out.

A *part* is a tool, an attachment, the reasoning of one response, or the cache marks. When the
server refuses a request, a *trial* begins for that agent: its next attempts leave out the parts
that the error names, or else one guess after another. Only if an attempt is answered are the parts
that it left out remembered, for all agents. If the guesses run out, the trial is forgotten, so a
wrong diagnosis loses nothing.

Servers also refuse by accident. So before a guess, and before blaming a part that the server has
accepted earlier, the request is sent once more as it is. If a guess that was answered held several
parts, later requests narrow it down, because all the other parts are then known to be good.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...domain.values.model_calls import Request
from .attachments import looks_damaged
from .bounded_map import BoundedMap
from .failures import TOOL_INDEX
from .outgoing import CACHE_MARKS, Outgoing

# The engine allows 20 adjusted attempts for a step, which must be enough for several searches.
_MOST_GROUPS = 6

_TOOL_LIMIT = re.compile(
    r"tools\W.{0,60}?maximum (?:length|number of items is) (\d{1,5})"
    r"|(?:at most|maximum of|more than|up to) (\d{1,5}) (?:tools|function)",
    re.IGNORECASE,
)
_ATTACHMENT_LIMIT = re.compile(
    r"(?:at most|maximum of|more than|up to|only) (\d{1,5}) image", re.IGNORECASE
)
_ABOUT_TOOLS = re.compile(r"schema|grammar|\btools?\b|\bfunctions?\b", re.IGNORECASE)
_ABOUT_SCHEMAS = re.compile(r"schema|grammar", re.IGNORECASE)
_ABOUT_MEDIA = re.compile(r"image|pdf|document|audio|video|media|\bfiles?\b", re.IGNORECASE)
_ABOUT_REASONING = re.compile(
    r"signature|encrypted[ _]content|thinking\W{1,2}blocks?|\Wreasoning\W+(item|was provided)"
    r"|\brs_\w+",
    re.IGNORECASE,
)
_ABOUT_SETUP = re.compile(
    r"api[ _-]?key|credential|authenticat|unauthori[sz]ed|billing"
    r"|(unsupported|unknown|unrecognized) (request )?(parameter|argument|model)"
    r"|temperature|top_[pk]|max_(completion_|output_)?tokens|effort|tool[ _]choice"
    r"|(invalid|no such) model|model.{0,80}(not found|not exist)|not support tools",
    re.IGNORECASE,
)


@dataclass(slots=True)
class _Trial:
    """What one agent's next attempt leaves out, and the guesses that are left after that."""

    named: set[str] = field(default_factory=set)
    most_tools: int | None = None
    most_attachments: int | None = None
    was_repeated: bool = False
    suspects: frozenset[str] = frozenset()
    guess: frozenset[str] = frozenset()
    untried: list[frozenset[str]] | None = None


@dataclass(frozen=True, slots=True)
class Omissions:
    """The ids of the parts that one attempt leaves out, and the most parts that it may have."""

    remembered: BoundedMap[str, bool]
    on_trial: frozenset[str]
    most_tools: int | None
    most_attachments: int | None

    def __contains__(self, part: object) -> bool:
        return part in self.on_trial or str(part) in self.remembered


class RefusedParts:
    """The parts that one endpoint has refused, and the trials that are under way."""

    def __init__(self) -> None:
        self._refused: BoundedMap[str, bool] = BoundedMap()
        self._accepted: BoundedMap[str, bool] = BoundedMap()
        self._most_tools: int | None = None
        self._most_attachments: int | None = None
        self._trials: BoundedMap[str, _Trial] = BoundedMap()

    def omissions(self, request: Request) -> Omissions:
        trial = self._trials.get(request.agent_id) or _Trial()
        return Omissions(
            self._refused,
            trial.guess | trial.named,
            trial.most_tools or self._most_tools,
            trial.most_attachments or self._most_attachments,
        )

    def answered(self, outgoing: Outgoing) -> None:
        """Ends the agent's trial, and remembers what the answered attempt left out."""
        if outgoing.request.summarising:
            return
        if trial := self._trials.pop(outgoing.request.agent_id):
            can_be_narrowed = len(trial.guess) > 1 and trial.guess < trial.suspects
            self.remember(trial.named if can_be_narrowed else trial.named | trial.guess)
            self._most_tools = trial.most_tools or self._most_tools
            self._most_attachments = trial.most_attachments or self._most_attachments
        for part in (*outgoing.attachments, *(tool.id for tool in outgoing.tools.offered)):
            self._accepted.put(part, True)

    def remember(self, parts: Iterable[str]) -> None:
        for part in parts:
            self._refused.put(part, True)

    def abandon_trial(self, request: Request) -> None:
        self._trials.pop(request.agent_id)

    def adjust(self, outgoing: Outgoing, words: str) -> bool:
        """Chooses what the next attempt leaves out. Returns False if nothing is left to try."""
        if outgoing.request.summarising:
            return False
        trial = self._trials.setdefault(outgoing.request.agent_id, _Trial())
        if most := _lower_limit(_TOOL_LIMIT, words, len(outgoing.tools.offered)):
            trial.most_tools = most
        elif most := _lower_limit(_ATTACHMENT_LIMIT, words, len(outgoing.attachments)):
            trial.most_attachments = most
        elif named := _named_parts(outgoing, words) - trial.named:
            if trial.was_repeated or not any(part in self._accepted for part in named):
                trial.named |= named
            trial.was_repeated = True
        else:
            return self._guess_again(trial, outgoing, words)
        trial.guess, trial.untried = frozenset(), None
        return True

    def _guess_again(self, trial: _Trial, outgoing: Outgoing, words: str) -> bool:
        if trial.untried is None:
            trial.untried = self._guesses(outgoing, words)
            parts = (part for guess in trial.untried for part in guess)
            trial.suspects = frozenset(part for part in parts if part not in self._accepted)
        if not trial.untried:
            trial.guess = frozenset()
            return False
        if trial.was_repeated:
            trial.guess = trial.untried.pop(0)
        trial.was_repeated = True
        return True

    def _guesses(self, outgoing: Outgoing, words: str) -> list[frozenset[str]]:
        """Lists the sets of parts to try leaving out, the smallest and the most likely first."""
        if names_the_setup(outgoing, words):
            return []
        damaged = [key for key, media in outgoing.attachments.items() if looks_damaged(media)]
        if _ABOUT_SCHEMAS.search(words):
            parts = _mcp_tools(outgoing)
        else:
            parts = list(dict.fromkeys([*damaged, *outgoing.attachments]))
        suspects = [part for part in parts if part not in self._accepted]
        size = -(-len(suspects) // _MOST_GROUPS) or 1
        guesses = [suspects[at : at + size] for at in range(0, len(suspects), size)]
        guesses += [[part for part in suspects if part in damaged], suspects]
        if _ABOUT_MEDIA.search(words):
            # There may be too many attachments together. If so, the older ones should go.
            newest_first = list(outgoing.attachments)
            older = newest_first[(len(newest_first) + 1) // 2 :]
            guesses.insert(0 if "many" in words.lower() else len(guesses), older)
            guesses.append(newest_first)
        return list(dict.fromkeys(frozenset(guess) for guess in guesses if guess))


def names_the_setup(outgoing: Outgoing, words: str) -> bool:
    """Returns whether an error is about a setting, the credential or the model's name."""
    names = [*outgoing.request.settings]
    if isinstance(extra := outgoing.request.settings.get("extra_body"), dict):
        names += extra
    # On the wire, a setting such as `openai_service_tier` has no prefix.
    names += [re.sub(r"^(openai|anthropic|google)_", "", name) for name in names]
    return bool(_ABOUT_SETUP.search(words)) or any(
        re.search(rf"\b{re.escape(name)}\b", words) for name in names
    )


def names_the_tools(words: str) -> bool:
    return bool(_ABOUT_SCHEMAS.search(words) or TOOL_INDEX.search(words))


def _lower_limit(pattern: re.Pattern[str], words: str, sent: int) -> int:
    """Returns the limit that the error gives, if it is below the number that was sent, or 0."""
    found = pattern.search(words)
    most = int(next(filter(None, found.groups()))) if found else 0
    return most if most < sent else 0


def _named_parts(outgoing: Outgoing, words: str) -> set[str]:
    if outgoing.uses_cache and re.search(r"cache_?control|prompt_cache|cachePoint", words):
        return {CACHE_MARKS}
    tools = outgoing.tools.offered
    indexes = {int(each) for each in TOOL_INDEX.findall(words)}
    # Gemini writes `tools[0].function_declarations[8]`, and may list several tools.
    if declared := re.findall(r"declarations\[(\d{1,6})\]", words, re.IGNORECASE):
        indexes = set(map(int, declared))
    named = {tools[index].id for index in indexes if index < len(tools)}
    if not named and _ABOUT_TOOLS.search(words):
        for tool in tools:
            name = re.escape(tool.spec.name)
            # A name that could be an ordinary word counts only in quotes or after "tool".
            pattern = rf"""['"`]{name}\\?['"`](?!:)|(?:[Tt]ool|[Ff]unction):? {name}(?![\w-])"""
            if re.search(rf"\b{name}(?![\w-])" if tool.spec.mcp else pattern, words):
                named.add(tool.id)
    if not named and _ABOUT_REASONING.search(words):
        return set(outgoing.reasoning)
    return named


def _mcp_tools(outgoing: Outgoing) -> list[str]:
    return [tool.id for tool in outgoing.tools.offered if tool.spec.mcp]
