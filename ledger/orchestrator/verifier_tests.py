"""Turns the tests that a task's verifier ran into verdicts, which are committed with their rollouts.

Each test is a rubric of its task that is in no pool. The verifier's reward already counts it, so no rule reads these.
"""

from collections.abc import Container, Mapping, Sequence
from itertools import chain, count
from typing import Any

from ...schemas.calls import VERIFIER_TESTS
from ...schemas.event import Event
from ...schemas.facts import Rollout, Rubric, Verdict
from ...schemas.values import DRIVER_ACTOR, VERIFIER_JUDGE
from ..rules.values import RubricKey


def is_a_test(rubric: Rubric) -> bool:
    return rubric.actor == DRIVER_ACTOR and rubric.task is not None and VERIFIER_JUDGE in rubric.tags


def _id_for(name: str, taken: Container[str], wordings: Mapping[RubricKey, Rubric]) -> str:
    """`TASK/TEST`, as in an imported Harbor job, with a number if another test or another rubric has that."""
    ids = chain([name], (f"{name}#{number}" for number in count(2)))
    free = (id_ for id_ in ids if id_ not in taken)
    return next(id_ for id_ in free if (id_, 1) not in wordings or is_a_test(wordings[id_, 1]))


def with_test_verdicts(events: Sequence[Event], wordings: Mapping[RubricKey, Rubric]) -> list[Event]:
    """The events, and then the verdicts of their rollouts' tests, with those rubrics that `wordings` lacks."""
    new: dict[str, Rubric] = {}
    verdicts: list[Verdict] = []
    for rollout in [event for event in events if event.tag == Rollout.tag and isinstance(event, Rollout)]:
        place: dict[str, Any] = {"run": rollout.run, "branch": rollout.branch, "step": rollout.step}
        taken: set[str] = set()
        for test in (rollout.details or {}).get(VERIFIER_TESTS, ()):
            id_ = _id_for(f"{rollout.task}/{test['name']}", taken, wordings)
            taken.add(id_)
            if (id_, 1) not in wordings:
                wording: dict[str, Any] = {"criterion": test["name"], "task": rollout.task, "tags": [VERIFIER_JUDGE]}
                new[id_] = Rubric(id=id_, actor=DRIVER_ACTOR, **wording, **place)
            about: dict[str, Any] = {"rollout": rollout.id, "split": rollout.split, "rubric": id_, "version": 1}
            opinion: dict[str, Any] = {name: test[name] or None for name in ("outcome", "reason", "cause")}
            verdicts.append(Verdict(judge=VERIFIER_JUDGE, **about, **opinion, **place))
    return [*events, *new.values(), *verdicts]
