"""How much better than its group each rollout did."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...schemas.parts import AriseAdvantage, OutcomeAdvantage, Standardised
from .kinds import Advantage
from .numbers import centre, standardise
from .values import Outcomes, RubricKey


class Terms(NamedTuple):
    """A rollout's standard scores in its group, on the reward and on each rubric, and the weight of each rubric."""

    task: float
    rubrics: dict[RubricKey, float]
    rubric_weight: float


def _scores(values: Sequence[float], settings: Standardised) -> list[float]:
    """Each value's standard score in its group, or without `divide_by_std` its distance from the mean."""
    return standardise(values, settings.epsilon, settings.sample_std) if settings.divide_by_std else centre(values)


class OutcomeOnly(Advantage[OutcomeAdvantage]):
    """GRPO's advantage: the reward's standard score in its group."""

    actor = "outcome-advantage v1"

    def assign(
        self, rewards: Sequence[float], outcomes: Sequence[Outcomes], rubrics: Sequence[RubricKey]
    ) -> list[float]:
        return _scores(rewards, self.settings)


class WithRubrics(Advantage[AriseAdvantage]):
    """Blends the task's advantage with that of each rubric that has both a pass and a fail in the group."""

    actor = "arise-advantage v1"
    counts_rubrics = "equally"

    def assign(
        self, rewards: Sequence[float], outcomes: Sequence[Outcomes], rubrics: Sequence[RubricKey]
    ) -> list[float]:
        return [self._blended(terms) for terms in self.terms(rewards, outcomes, rubrics)]

    def _blended(self, terms: Terms) -> float:
        if not terms.rubrics:
            return terms.task
        return self.settings.task_weight * terms.task + terms.rubric_weight * math.fsum(terms.rubrics.values())

    def terms(
        self, rewards: Sequence[float], outcomes: Sequence[Outcomes], rubrics: Sequence[RubricKey]
    ) -> list[Terms]:
        settings = self.settings
        scores: list[dict[RubricKey, float]] = [{} for _ in rewards]
        informative = 0
        for key in rubrics:
            applicable = [index for index, row in enumerate(outcomes) if row.get(key) in ("pass", "fail")]
            passes = [float(outcomes[index][key] == "pass") for index in applicable]
            if 0 < sum(passes) < len(passes):
                informative += 1
                for index, score in zip(applicable, _scores(passes, settings), strict=True):
                    scores[index][key] = score
        tasks = _scores(rewards, settings)
        share = settings.rubric_weight / max(informative, 1)
        return [Terms(task, own, share) for task, own in zip(tasks, scores, strict=True)]
