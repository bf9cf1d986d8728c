"""What the ledger costs a real training step."""

from collections.abc import Iterator
from itertools import pairwise

from .bench import Bench, Row, Target

_STEPS_OF_A_REPEAT = 10  # They hold two reviews, two checkpoints and one update of the database.


def compare(bench: Bench) -> Iterator[Row]:
    """One run, whose first step only warms up. Each further stretch of steps is a repeat."""
    stretch = 1 if bench.small else _STEPS_OF_A_REPEAT
    marks = bench.ours("demo_share", 1 + stretch * bench.repeats, bench.scratch / "ledger")["marks"][::stretch]
    ledger, step = ([1000 * (b[name] - a[name]) / stretch for a, b in pairwise(marks)] for name in ("ledger", "step"))
    work = "The ledger's part of a step on the lookup task, ms"
    yield Row(work, ledger, "the whole step", step, Target(0.02, at_most=True))
