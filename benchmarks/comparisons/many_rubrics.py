"""What ten times the rubrics cost `audit` and `what-if`, where each task has twelve of its own."""

from collections.abc import Iterator
from functools import partial

from .bench import Bench, Row, Target, require

_RUBRICS_OF_A_TASK = 12


def compare(bench: Bench) -> Iterator[Row]:
    sizes = {"few": 6_000, "many": 7_200 if bench.small else 60_000}
    for size, rubrics in sizes.items():
        bench.ours("many_rubrics", bench.scratch / size, "record", rubrics // _RUBRICS_OF_A_TASK)

    def seconds(command: str, size: str) -> float:
        answer = bench.ours("many_rubrics", bench.scratch / size, command)
        expected = [["relapse", "safe"]] if command == "audit" else [sizes[size] + 1, [10]]
        require(answer["found"] == expected, f"{command} found {answer['found']}, and not {expected}.")
        return answer["seconds"]

    for command in ("audit", "what-if"):
        times = bench.rounds({size: partial(seconds, command, size) for size in sizes})
        work = f"`{command}` of {sizes['many']:,} rubrics over 150 steps, s"
        yield Row(work, times["many"], f"of {sizes['few']:,}", times["few"], Target(12, at_most=True))
