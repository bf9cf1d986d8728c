"""Recording a run durably, a step at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from contenders.workload import ROLLOUTS, RUBRICS
from measuring import PAPER_STEPS

from .bench import Bench, Row, Target, require

FORMS = ("objects", "dicts", "frames")
_MLFLOW_STEPS = 1  # It would take half an hour over the whole run.


def recorded(run: Callable[..., Any], contender: str, steps: int, *arguments: Any) -> dict[str, float]:
    result = run(contender, steps, *arguments)
    expected = steps * ROLLOUTS * (1 + RUBRICS)
    require(result["events"] == expected, f"{contender} stored {result['events']:,} of {expected:,} events.")
    return result


def speeds(results: Sequence[dict[str, float]], *, closed: bool = False) -> list[float]:
    return [one["events"] / (one["seconds"] + (one["closing"] if closed else 0)) for one in results]


def compare(bench: Bench) -> Iterator[Row]:
    def trial(run: Callable[..., Any], contender: str, *form: str, steps: int = PAPER_STEPS) -> dict[str, float]:
        with bench.folder() as folder:
            return recorded(run, contender, 1 if bench.small else steps, folder, *form)

    results = bench.rounds(
        {
            **{form: partial(trial, bench.ours, "record_rubricdb", form) for form in FORMS},
            "jsonl": partial(trial, bench.peer, "record_jsonl", "dicts"),
            "ndjson": partial(trial, bench.peer, "record_jsonl", "frames"),
            "eventsourcing": partial(trial, bench.peer, "record_eventsourcing"),
            "mlflow": partial(trial, bench.peer, "record_mlflow", steps=_MLFLOW_STEPS),
            "building": partial(trial, bench.ours, "build_objects"),
        }
    )
    speed = {name: speeds(own) for name, own in results.items()}
    jsonl = "JSON Lines with fsync", speed["jsonl"]
    for form in ("objects", "dicts"):
        ours = f"Record {form}, events/s", speed[form]
        yield Row(*ours, "`eventsourcing` on SQLite", speed["eventsourcing"], Target(5))
        yield Row(*ours, "MLflow traces with feedback", speed["mlflow"], Target(500))
        yield Row(*ours, *jsonl, Target(0.25))
    yield Row("Record frames, events/s", speed["frames"], *jsonl, Target(1))
    yield Row("Record frames, events/s", speed["frames"], "Polars' `write_ndjson` with fsync", speed["ndjson"])
    for form in FORMS:
        work = f"Record {form} and build the database, events/s"
        yield Row(work, speeds(results[form], closed=True), "`eventsourcing`", speed["eventsourcing"])
    yield Row("Only build the objects, events/s", speed["building"], "`eventsourcing`", speed["eventsourcing"])
