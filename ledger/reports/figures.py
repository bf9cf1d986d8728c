"""The statistics that reports give, and how they read."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from ..rules.numbers import Z_95


def wilson_interval(passed: int, applicable: int) -> list[float] | None:
    """The 95% interval of a pass rate, taking the verdicts as independent."""
    if not applicable:
        return None
    centre = passed + Z_95**2 / 2
    spread = Z_95 * math.sqrt(passed * (applicable - passed) / applicable + Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (applicable + Z_95**2) for sign in (-1, 1))
    return [low if passed else 0.0, high if passed < applicable else 1.0]


def students_t(freedom: int) -> float:
    """For a 95% interval, by Fisher's expansion: within 0.004 from 9 degrees of freedom on."""
    z = Z_95
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


def chance_all_drawn_from(tasks: Iterable[tuple[int, int]]) -> list[float]:
    """For k = 1, 2, …, the mean over tasks (n, m) of C(m, k) / C(n, k), up to the smallest n."""
    counts = Counter(tasks)
    chances = dict.fromkeys(counts, 1.0)
    means = []
    for drawn in range(min((n for n, _ in counts), default=0)):
        chances = {(n, m): chance * max(m - drawn, 0) / (n - drawn) for (n, m), chance in chances.items() if chance}
        means.append(math.fsum(chance * counts[task] for task, chance in chances.items()) / counts.total())
    return means


def cohens_kappa(both_pass: int, first_only: int, second_only: int, both_fail: int) -> float | None:
    """None where chance alone would give full agreement."""
    first_passes, second_passes = both_pass + first_only, both_pass + second_only
    first_fails, second_fails = second_only + both_fail, first_only + both_fail
    by_chance = first_passes * second_fails + second_passes * first_fails
    return 2 * (both_pass * both_fail - first_only * second_only) / by_chance if by_chance else None


def percent(passed: float, applicable: float) -> str:
    return f"{100 * passed / applicable:.1f}%"


def span(first: int, last: int) -> str:
    return f"step {first}" if first == last else f"steps {first}-{last}"


def spans(steps: Iterable[int]) -> str:
    """Such as "steps 1-3, 7"."""
    ordered = sorted(set(steps))
    runs = [[step for _, step in run] for _, run in groupby(enumerate(ordered), lambda item: item[1] - item[0])]
    listing = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"step{'s' * (len(ordered) != 1)} {listing}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
