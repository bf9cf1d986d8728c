"""The statistics that reports give."""

import math
from collections import Counter
from collections.abc import Iterable

_Z_95 = 1.959963984540054


def wilson_interval(passed: int, applicable: int) -> list[float] | None:
    """The 95% interval of a pass rate, taking the verdicts as independent."""
    if not applicable:
        return None
    centre = passed + _Z_95**2 / 2
    spread = _Z_95 * math.sqrt(passed * (applicable - passed) / applicable + _Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (applicable + _Z_95**2) for sign in (-1, 1))
    return [low if passed else 0.0, high if passed < applicable else 1.0]


def chance_all_drawn_from(tasks: Iterable[tuple[int, int]]) -> list[float]:
    """For k = 1, 2, …, the mean over tasks (n, m) of C(m, k) / C(n, k), up to the smallest n."""
    counts = Counter(tasks)
    chances = dict.fromkeys(counts, 1.0)
    means = []
    for drawn in range(min((n for n, _ in counts), default=0)):
        chances = {(n, m): chance * max(m - drawn, 0) / (n - drawn) for (n, m), chance in chances.items() if chance}
        means.append(math.fsum(chance * counts[task] for task, chance in chances.items()) / counts.total())
    return means
