"""Recording a run of short rollouts durably, a step at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from contenders.workload import ROLLOUTS, RUBRICS
from measuring import PAPER_STEPS

from .bench import Bench, Row, Target, require

FORMS = ("objects", "dicts", "frames")


def recorded(run: Callable[..., Any], contender: str, steps: int, *arguments: Any) -> dict[str, float]:
    result = run(contender, steps, *arguments)
    expected = steps * ROLLOUTS * (1 + RUBRICS)
    require(result["events"] == expected, f"{contender} stored {result['events']:,} of {expected:,} events.")
    return result


def speeds(results: Sequence[dict[str, float]], *, closed: bool = False) -> list[float]:
    return [one["events"] / (one["seconds"] + (one["closing"] if closed else 0)) for one in results]


def compare(bench: Bench) -> Iterator[Row]:
    def trial(run: Callable[..., Any], contender: str, *form: str) -> dict[str, float]:
        with bench.folder() as folder:
            return recorded(run, contender, 1 if bench.small else PAPER_STEPS, folder, *form)

    results = bench.rounds(
        {
            **{form: partial(trial, bench.ours, "record_rubricdb", form) for form in FORMS},
            "jsonl": partial(trial, bench.peer, "record_jsonl"),
            "eventsourcing": partial(trial, bench.peer, "record_eventsourcing"),
        }
    )
    speed = {name: speeds(own) for name, own in results.items()}
    jsonl = "JSON Lines with fsync", speed["jsonl"]
    yield Row("Record frames, events/s", speed["frames"], *jsonl, Target(1))
    yield Row("The same, with building the database", speeds(results["frames"], closed=True), *jsonl)
    for form in ("dicts", "objects"):
        ours = f"Record {form}, events/s", speed[form]
        yield Row(*ours, *jsonl, Target(0.25))
        yield Row(*ours, "`eventsourcing` on SQLite", speed["eventsourcing"], Target(5))
