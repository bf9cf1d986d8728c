"""How much better than its group each rollout did."""

import math
from collections.abc import Sequence

from ...schemas.parts import AriseAdvantage, OutcomeAdvantage
from .kinds import Advantage
from .numbers import standardise
from .view import Outcomes, RubricKey


class OutcomeOnly(Advantage[OutcomeAdvantage]):
    actor = "outcome-advantage v1"

    def assign(
        self, rewards: Sequence[float], outcomes: Sequence[Outcomes], rubrics: Sequence[RubricKey]
    ) -> list[float]:
        return standardise(rewards, self.settings.epsilon, self.settings.sample_std)


class WithRubrics(Advantage[AriseAdvantage]):
    """Blends the task's advantage with that of each rubric that has both a pass and a fail in the group."""

    actor = "arise-advantage v1"

    def assign(
        self, rewards: Sequence[float], outcomes: Sequence[Outcomes], rubrics: Sequence[RubricKey]
    ) -> list[float]:
        settings = self.settings
        terms: list[list[float]] = [[] for _ in rewards]
        informative = 0
        for key in rubrics:
            applicable = [index for index, row in enumerate(outcomes) if row.get(key) in ("pass", "fail")]
            passes = [float(outcomes[index][key] == "pass") for index in applicable]
            if 0 < sum(passes) < len(passes):
                informative += 1
                for index, score in zip(
                    applicable, standardise(passes, settings.epsilon, settings.sample_std), strict=True
                ):
                    terms[index].append(score)
        return [
            settings.task_weight * task + settings.rubric_weight / informative * math.fsum(own) if own else task
            for task, own in zip(standardise(rewards, settings.epsilon, settings.sample_std), terms, strict=True)
        ]
