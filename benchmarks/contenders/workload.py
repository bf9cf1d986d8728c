"""The made-up run that every contender records: steps of 256 rollouts, each judged on 15 rubrics."""

import gc
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
ROLLOUTS, GROUP, RUBRICS = 256, 8, 15
WINDOW = 10
_OUTCOMES = {"pass": 55, "fail": 20, "not_applicable": 24, "error": 1}
_WORDS_BY_ROLE = (("user", 30), ("assistant", 20), ("tool", 40), ("assistant", 40))


class Step(NamedTuple):
    rollouts: list[dict[str, Any]]
    verdicts: list[dict[str, Any]]


def steps(count: int) -> Iterator[Step]:
    """A transcript has about 900 characters, and a verdict that fails has a reason."""
    random = Random(0)
    words = ["".join(random.choices("etaoinshrdlucm", k=random.randint(2, 9))) for _ in range(2000)]

    def text(length: int) -> str:
        return " ".join(random.choices(words, k=length))

    for step in range(1, count + 1):
        rollouts = [
            {
                "id": f"{step}-{number // GROUP:04d}-{number % GROUP}",
                "task": f"task-{(step * ROLLOUTS + number) // GROUP % 1728:04d}",
                "step": step,
                "reward": float(random.random() < 0.5),
                "messages": [{"role": role, "content": text(length)} for role, length in _WORDS_BY_ROLE],
            }
            for number in range(ROLLOUTS)
        ]
        verdicts = [
            {"rollout": rollout["id"], "step": step, "rubric": f"rubric-{number}", "judge": "main", "outcome": outcome}
            | ({"reason": text(8)} if outcome == "fail" else {})
            for rollout in rollouts
            for number, outcome in enumerate(random.choices(list(_OUTCOMES), list(_OUTCOMES.values()), k=RUBRICS))
        ]
        yield Step(rollouts, verdicts)


def step_of(rollout: int) -> int:
    return 1 + rollout // 1000


def one_rollout(number: int) -> Step:
    """What a worker commits at a time: a rollout and its 12 verdicts."""
    id_ = f"rollout-{number:06d}"
    task = f"task-{number // GROUP % 1728:04d}"
    rollout = {"id": id_, "task": task, "step": step_of(number), "reward": float(number % 2)}
    outcomes = ["pass" if (number + rubric) % 2 else "fail" for rubric in range(12)]
    return Step([rollout], [{"rollout": id_, "rubric": f"rubric-{n}", "outcome": o} for n, o in enumerate(outcomes)])


def judged(step: Step) -> Iterator[tuple[dict[str, Any], Sequence[dict[str, Any]]]]:
    for number, rollout in enumerate(step.rollouts):
        yield rollout, step.verdicts[number * RUBRICS : (number + 1) * RUBRICS]


def timed(record: Callable[[T], object], work: Iterable[T]) -> float:
    """The work is made first, and kept from the garbage collector, which would otherwise time its size."""
    work = list(work)
    gc.freeze()
    start = time.perf_counter()
    for step in work:
        record(step)
    return time.perf_counter() - start


def answer(**figures: Any) -> None:
    json.dump(figures, sys.stdout)
    print()
