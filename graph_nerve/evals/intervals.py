"""The 95% intervals of a pass rate, and of a difference between two."""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev

_Z = 1.96


def wilson(passed: int, trials: int) -> tuple[float, float]:
    """Returns the Wilson interval, which stays sensible with few trials, and at 0% or 100%."""
    scale = trials + _Z**2
    centre = (passed + _Z**2 / 2) / scale
    spread = _Z * math.sqrt(passed * (trials - passed) / trials + _Z**2 / 4) / scale
    return round(max(centre - spread, 0), 4), round(min(centre + spread, 1), 4)


def bonett_price(differences: Sequence[float]) -> tuple[float, float]:
    """Returns the interval of a mean paired difference, given one from -1 to 1 for each case.

    It adds one win and one loss, so that a few cases which happen to agree don't give a width
    of zero. Student's t replaces the method's normal quantile, which is too small for few cases.
    """
    if len(differences) < 2:
        return -1, 1
    padded = [*differences, -1, 1]
    centre = fmean(padded)
    spread = _student(len(differences) - 1) * pstdev(padded) / math.sqrt(len(padded))
    return round(max(centre - spread, -1), 4), round(min(centre + spread, 1), 4)


def _student(degrees: int) -> float:
    """Returns the 97.5% quantile of t, by its Cornish-Fisher series: within 1% from 2 degrees."""
    return _Z + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3 + 1.590 / degrees**4
