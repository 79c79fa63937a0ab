"""Finding the largest size at which something still holds."""

from __future__ import annotations

import bisect
from collections.abc import Callable


def last_true(holds: Callable[[int], bool], low: int, high: int) -> int:
    """Find the largest size in low..high for which something holds that stops holding as sizes grow; low - 1 if none.

    Sizes double until one fails, so that none far beyond the answer is tried.
    """
    good = low - 1
    probe = low
    while holds(probe):
        if probe == high:
            return high
        good = probe
        probe = min(2 * probe, high)
    return good + bisect.bisect(range(good + 1, probe), False, key=lambda size: not holds(size))
