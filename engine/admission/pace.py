"""Finds the pace that a vendor allows one account, from nothing but its answers and refusals.

A vendor may limit the calls in progress or the calls in a minute, and a refusal does not say which.
So a `Pace` has two limits: a *window*, which is the most calls in progress, and a *rate* at which
calls may start. It learns them much as TCP learns the capacity of a network:

1. **Start carefully.** The window begins at `FIRST_WINDOW`, so a thousand children are not all
   refused at once. There is no rate yet.
2. **Grow.** A limit that is holding calls back grows, and doubles within about a second at first.
   The window does not grow while most of its calls are still waiting for the prompt cache.
3. **Pause.** After a refusal, no call starts for as long as the vendor asks. All the refusals of
   calls that were already on their way count as one, and the pause lasts until they have come in.
4. **Cut.** At the end of the pause, it is known how many calls the vendor had accepted. If that was
   about as many as at the last cut, or more, the window is cut to that number. Otherwise the rate
   is cut, towards the rate at which calls were accepted since the refusal before.
5. **Hold.** A limit that has been cut stays for a while, because each further refusal costs a
   pause. It then grows again, slowly at first, in case the account has more room by now.

If no call at all is accepted, the vendor is down. The limits then stay as they are, the pauses
double, and one call tries after each pause.

An overloaded vendor refuses some calls by chance, whatever the pace. Cutting at each such refusal
would end in a standstill. So unless the vendor names a time to wait or refuses a large share of the
calls, cuts take back little more than the limit has grown. The little more corrects a window that
was set too high because answers were on their way when the accepted calls were counted.
"""

import math
from dataclasses import dataclass

FIRST_WINDOW = 50
# A pause for which the vendor names no length. It doubles while no call is accepted.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 10.0
# A pause lasts at least this long after its latest refusal, because more may be on their way.
QUIET_SECONDS = 0.15
# A longer wait that the vendor names binds only the refused call. Another call may find it over.
LONGEST_NAMED_PAUSE_SECONDS = 60.0
SLOWEST_RATE = 1 / 60
# While the vendor is down, a call that has not been refused after this long counts as accepted.
TRIAL_SECONDS = 1.0
# A limit that has been cut is held for this many pauses. That doubles each time that it is cut
# again.
HOLD_PAUSES, LONGEST_HOLD_SECONDS = 12, 120.0
# How long a limit takes to double, right after a hold and at its fastest.
SLOW_DOUBLING_SECONDS, FAST_DOUBLING_SECONDS = 16.0, 1.0
# Chance does not explain it if more than this share of about the last `RECENT_CALLS` was refused.
SHARE_BY_CHANCE, RECENT_CALLS = 0.35, 30
# Refusals that may be chance leave a limit at least this share of what the vendor has accepted.
KEPT_SHARE = 0.9
# The rate at which calls are accepted is measured anew after the account was idle for this long.
IDLE_SECONDS = 5.0
# Calls may start early by this much, so that a late timer does not lower the rate.
BURST_SECONDS = 0.1


@dataclass(slots=True)
class _Limit:
    """The window or the rate, which grows for as long as it holds calls back."""

    value: float
    last_cut: float = 0
    # The highest value to which the limit has been cut since a refusal was last certain.
    highest_cut: float = 0
    held_until: float = 0
    hold_seconds: float = 0
    doubling_seconds: float = FAST_DOUBLING_SECONDS

    def cut(self, value: float, now: float, pause: float) -> None:
        """Lowers the limit. The more often it is cut with no real growth, the longer it is held."""
        has_grown = self.doubling_seconds == FAST_DOUBLING_SECONDS
        longer = HOLD_PAUSES * pause if has_grown else 2 * self.hold_seconds
        self.value = self.last_cut = self.highest_cut = value
        if now >= self.held_until:
            self.hold_seconds = min(longer, LONGEST_HOLD_SECONDS)
            self.held_until, self.doubling_seconds = now + self.hold_seconds, SLOW_DOUBLING_SECONDS

    def cut_unless_by_chance(
        self, value: float, now: float, pause: float, *, is_certain: bool
    ) -> None:
        """Cuts the limit, but by much only if the refusal is certain to be a limit's."""
        if is_certain:
            self.cut(value, now, pause)
            return
        highest = max(self.highest_cut, self.last_cut, value)
        if (value := max(value, KEPT_SHARE * highest)) < self.value:
            self.cut(value, now, pause)
            self.highest_cut = highest

    def grow(self, since: float, now: float) -> None:
        """Raises the limit for a time in which it has held calls back. Growth speeds up."""
        if (seconds := min(now - max(since, self.held_until), FAST_DOUBLING_SECONDS)) > 0:
            self.value *= 2 ** (seconds / self.doubling_seconds)
            self.doubling_seconds = max(self.doubling_seconds / 2**seconds, FAST_DOUBLING_SECONDS)


@dataclass(slots=True)
class _Setback:
    """The refusals that began one pause. `in_progress` counts the calls that were not refused."""

    time: float
    in_progress: int
    named_a_wait: bool


class Pace:
    """One engine's estimate of how fast it may call the models of one account.

    Times are in seconds. `refusing_since` is when the vendor began to refuse every call.
    """

    def __init__(self, now: float) -> None:
        self.in_progress, self.paused_until = 0, 0.0
        self.refusing_since: float | None = None
        self._window, self._rate = _Limit(FIRST_WINDOW), _Limit(math.inf)
        self._next_start = self._resumed_at = self._answered_at = now
        # The limit that is holding calls back, and the time up to which it has grown for that.
        self._binding: _Limit | None = None
        self._binding_since = now
        # When the last setback was, and how many calls have been accepted since.
        self._counting_since, self._accepted = now, 0
        self._setback: _Setback | None = None
        # How many calls the vendor had accepted at once, at the last setback.
        self._at_once = 0
        self._fruitless_pauses, self._refused_share, self._call_seconds = 0, 0.0, math.inf

    @property
    def is_window_full(self) -> bool:
        return self.in_progress + 1 > self._window.value

    def pause(self, now: float, until: float) -> None:
        """Starts no call before this time, because the vendor has refused another engine."""
        self.paused_until = max(self.paused_until, until)
        self.refusing_since = self.refusing_since or now

    def note_unsent(self, now: float, calls: int) -> None:
        """Holds the window if most of its calls are unsent, and so cannot have been refused yet."""
        if 2 * calls > self.in_progress:
            self._window.held_until = max(self._window.held_until, now + FAST_DOUBLING_SECONDS)

    def ready_at(self, now: float) -> float:
        """The time at which to ask again, or `now` if the call that is waiting may start."""
        if now < self.paused_until:
            return self.paused_until
        if self._setback:
            self._learn_from(self._setback, now)
        if self._binding:
            self._binding.grow(self._binding_since, now)
            self._next_start = min(self._next_start, now + BURST_SECONDS + 1 / self._rate.value)
        self._binding, self._binding_since = None, now
        if self._fruitless_pauses and self._accepted and now < self._next_start + TRIAL_SECONDS:
            return self._next_start + TRIAL_SECONDS
        if self.is_window_full:
            self._binding = self._window
            return max(self._window.held_until, now + FAST_DOUBLING_SECONDS / 2)
        if self._next_start > now + BURST_SECONDS:
            self._binding = self._rate
            return self._next_start - BURST_SECONDS / 2
        return now

    def start(self, now: float) -> None:
        if self._accepted:
            self._fruitless_pauses = 0
        if not self.in_progress and now > max(self._answered_at, self._next_start) + IDLE_SECONDS:
            self._counting_since, self._accepted = now, 0
        self.in_progress, self._accepted = self.in_progress + 1, self._accepted + 1
        self._next_start = max(self._next_start, now) + 1 / self._rate.value

    def answer(self, now: float, started: float) -> None:
        """Notes that the vendor has answered the call that began at `started`."""
        self.in_progress, self.refusing_since = self.in_progress - 1, None
        self._answered_at, self._call_seconds = now, max(now - started, 0.001)
        self._refused_share -= self._refused_share / RECENT_CALLS
        if started >= self._resumed_at:
            self._fruitless_pauses = 0

    def abandon(self) -> None:
        """Notes the end of a call that says nothing about the pace, such as a cancelled one."""
        self.in_progress -= 1

    def refuse(self, now: float, started: float, retry_after: float | None, jitter: float) -> None:
        """Notes that the vendor was too busy for the call that began at `started`."""
        pause = min(max(retry_after or 0, QUIET_SECONDS), LONGEST_NAMED_PAUSE_SECONDS)
        if self._setback is None and started >= self._resumed_at:
            self._setback = _Setback(now, self.in_progress, bool(retry_after))
            backoff = FIRST_PAUSE_SECONDS * 2 ** min(self._fruitless_pauses, 16)
            pause = max(pause, min(backoff, LONGEST_PAUSE_SECONDS) * (1 + jitter / 4))
        if self._setback:
            self._setback.in_progress -= 1
            self._accepted -= 1
        self.paused_until = max(self.paused_until, now + pause)
        self.in_progress, self.refusing_since = self.in_progress - 1, self.refusing_since or now
        self._refused_share += (1 - self._refused_share) / RECENT_CALLS

    def _learn_from(self, setback: _Setback, now: float) -> None:
        # Long calls can fill the window for many pauses, although the vendor is not down.
        if self._accepted > 0 or 0 < self._window.last_cut <= setback.in_progress:
            self._fruitless_pauses, self.refusing_since = 0, None
            self._cut(setback, now)
        else:
            self._fruitless_pauses += 1
        self._counting_since, self._accepted = setback.time, 0
        self._setback, self._resumed_at, self._binding = None, now, None

    def _cut(self, setback: _Setback, now: float) -> None:
        """Lowers the limit that the vendor's refusals point to."""
        pause, window = self.paused_until - setback.time, self._window
        at_once = setback.in_progress
        lower, higher = sorted((at_once, self._at_once))
        self._at_once = at_once
        is_certain = setback.named_a_wait or self._refused_share > SHARE_BY_CHANCE
        # Chance does not refuse twice at the same level, unless it is the window's own or very low.
        is_same_level = max(0.95 * higher, 3) <= lower < window.value - 2
        # A probe of a full window tells nothing new until some of its calls have ended.
        wait = max(pause, self._call_seconds / 4) if self._call_seconds < math.inf else pause
        if self._rate.value == math.inf:
            # Either limit may be the vendor's, so both are set and neither is held. The rate
            # spreads the window's calls out, so that a burst is not taken for too many at once.
            overall_rate = self._accepted / max(now - self._counting_since, pause)
            rates = (overall_rate, at_once / self._call_seconds, 1 / pause, SLOWEST_RATE)
            self._window = _Limit(max(at_once, 1), last_cut=max(at_once, 1))
            self._rate = _Limit(max(rates))
        elif is_same_level:
            window.cut(higher, now, wait)
        elif at_once >= KEPT_SHARE * window.last_cut:
            window.cut_unless_by_chance(at_once, now, wait, is_certain=is_certain)
        elif self._rate.last_cut:
            rate = self._lower_rate(setback, pause)
            self._rate.cut_unless_by_chance(rate, now, pause, is_certain=is_certain)
        else:  # The window may still be the cause, so the rate's first cut is not held.
            self._rate = _Limit(rate := self._lower_rate(setback, pause), last_cut=rate)

    def _lower_rate(self, setback: _Setback, pause: float) -> float:
        """A rate between the refused one and that at which calls were accepted.

        The accepted rate alone is too low whenever a pause was longer than the vendor needed.
        """
        refused = self._rate.value
        accepted = self._accepted / max(setback.time - self._counting_since, pause)
        halfway = min(math.sqrt(accepted * refused), 0.7 * refused)
        return max(min(max(accepted, halfway), refused), SLOWEST_RATE)
