"""The statistics that reports share, and the phrases in which they are given."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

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
    """Student's t for a 95% interval, by Fisher's expansion: within 0.004 from 9 degrees of freedom on."""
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
    """Cohen's kappa of two judges, or None where chance alone would give full agreement."""
    first_passes = both_pass + first_only
    second_passes = both_pass + second_only
    first_fails = second_only + both_fail
    second_fails = first_only + both_fail
    by_chance = first_passes * second_fails + second_passes * first_fails
    return 2 * (both_pass * both_fail - first_only * second_only) / by_chance if by_chance else None


def percent(part: float | None, whole: float = 1) -> str:
    return "-" if part is None else f"{100 * part / whole:.1f}%"


def rate_of(passed: int | None, applicable: int | None) -> str | None:
    """A pass rate with its sample size, such as "75.0% of 8"."""
    return f"{percent(passed or 0, applicable)} of {applicable:,}" if applicable else None


def interval_text(interval: Sequence[float] | None) -> str | None:
    """An interval in percentage points, such as "68.5 to 98.7"."""
    return " to ".join(f"{100 * bound:.1f}" for bound in interval) if interval else None


def span(first: int, last: int) -> str:
    return f"step {first}" if first == last else f"steps {first}-{last}"


def consecutive(steps: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each unbroken range of these steps."""
    steps = set(steps)
    firsts = sorted(step for step in steps if step - 1 not in steps)
    lasts = sorted(step for step in steps if step + 1 not in steps)
    return list(zip(firsts, lasts, strict=True))


def spans(steps: Iterable[int]) -> str:
    """Any steps as a phrase, such as "steps 1-3, 7"."""
    steps = set(steps)
    listing = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in consecutive(steps))
    return f"step {listing}" if len(steps) == 1 else f"steps {listing}"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Sequence[str], most: int, source: str, separator: str = ", ") -> str:
    """The first names, and past `most` of them how many more there are, and the `source` that lists all."""
    more = f" and {len(names) - most:,} more, which {source} lists" if len(names) > most else ""
    return separator.join(names[:most]) + more
