"""The decisions that differ between versions of Retinue.

Each commit records the version of the rules that decided it. An engine always decides by `RULES`,
and a replay decides by the recorded version. To change a decision, add a field here, read it from
`context.rules` where the decision is made, and give its earlier value in `old_versions`.

A decision may use no randomness. The caller of the command draws the number, and the command stores
that number in its first event, from which a replay takes it.
"""

from dataclasses import dataclass

from ..values.wording import WORDING, Wording


@dataclass(frozen=True, slots=True)
class DecisionRules:
    """One version of the rules. The first change to `domain` after a release raises `version`."""

    version: int
    wording: Wording
    # The wait before a model call is tried again doubles from the first, up to the longest backoff.
    # A vendor can ask for a longer wait. If the wait after a `passing` failure would be longer than
    # `longest_retry_after_seconds`, the call is not tried again.
    first_retry_seconds: float
    longest_backoff_seconds: float
    longest_retry_after_seconds: float
    # Whether a valid `structured_output` call cancels the later calls of its step.
    result_cancels_later_calls: bool
    # Whether a notice says what the child's run took: its tokens, its tool calls and its time.
    notice_gives_figures: bool
    # Whether `send_message` takes `steer`, and the delegating tools take Claude Code's arguments.
    takes_further_arguments: bool
    # Whether a request to approve a command offers rules for similar commands.
    offers_similar_commands: bool


RULES = DecisionRules(
    version=2,
    wording=WORDING,
    first_retry_seconds=0.5,
    longest_backoff_seconds=60.0,
    longest_retry_after_seconds=600.0,
    result_cancels_later_calls=True,
    notice_gives_figures=True,
    takes_further_arguments=True,
    offers_similar_commands=True,
)
