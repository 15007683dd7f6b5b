"""Checks that the time which a function takes grows no faster than its input.

The check compares the thread's CPU time at several sizes, so it does not depend on the speed of the
machine. Memory takes time to fill, so the check also notices fast growth of memory.
"""

import gc
import statistics
import time
from typing import NamedTuple

STEP = 4
# One step makes linear work 4 times as long, and quadratic work 16 times as long.
SUSPECT_RATIO = 9
# The same work takes up to three times the CPU time while another thread shares its core. A single
# measurement therefore rules out quadratic work only if it is below a third of 16.
CLEARLY_LINEAR_RATIO = 5
# This is added to the shorter time, so that the ratio of two tiny times means nothing.
NOISE_SECONDS = 0.0001
REPEATS = 5


class Shape(NamedTuple):
    """A family of texts: `prefix + unit * n + middle + closer * n + suffix`.

    Each `§` in the unit becomes the number of the repetition, so that the units can differ.
    """

    prefix: str = ""
    unit: str = "a"
    middle: str = ""
    closer: str = ""
    suffix: str = ""

    def text(self, size):
        """Returns the text whose repeated parts have about `size` characters."""
        count = max(size // (len(self.unit) + 4 * self.unit.count("§") + len(self.closer)), 1)
        units = (
            "".join(self.unit.replace("§", f"{number:05}") for number in range(count))
            if "§" in self.unit
            else self.unit * count
        )
        return self.prefix + units + self.middle + self.closer * count + self.suffix


def grows_too_fast(function, make, size=2000):
    """Returns whether `function(make(n))` takes more than linear time, from `n = size` upwards.

    A suspect is confirmed at a larger size.
    """
    small, medium = make(size), make(size * STEP)
    if not _is_suspect(function, small, medium):
        return False
    return _is_suspect(function, medium, make(size * STEP**2))


def _is_suspect(function, smaller, larger):
    ratios = []
    for _ in range(REPEATS):
        shorter = _seconds(function, smaller) + NOISE_SECONDS
        ratios.append(_seconds(function, larger) / shorter)
        if ratios[-1] <= CLEARLY_LINEAR_RATIO:
            return False
    return statistics.median(ratios) > SUSPECT_RATIO


def _seconds(function, argument):
    gc.disable()
    try:
        began = time.thread_time()
        function(argument)
        return time.thread_time() - began
    finally:
        gc.enable()
