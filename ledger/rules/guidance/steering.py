"""Warns part of each group of the faults that have lately recurred in its environment."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction

from ....schemas.decisions import GuidanceChosen
from ....schemas.parts import SteeringGuidance
from ..kinds import Guidance, OpenStep, Requirement, RunView
from ..numbers import exact
from ..values import Group, RubricKey

Tally = Counter[tuple[str, RubricKey, str]]  # By environment, rubric and outcome.


def recurring(counts: Mapping[str, tuple[int, int]], settings: SteeringGuidance) -> list[str]:
    """The faults that fail often enough, the worst first, from each one's counts of fails and passes."""
    rates = {
        id_: Fraction(failed, failed + passed)
        for id_, (failed, passed) in counts.items()
        if failed + passed >= settings.min_verdicts
    }
    frequent = [id_ for id_, rate in rates.items() if rate >= exact(settings.min_fail_rate)]
    return sorted(frequent, key=lambda id_: (-rates[id_], id_))[: settings.max_rubrics]


class Steering(Guidance[SteeringGuidance]):
    actor = "steering v1"

    @property
    def requires(self) -> Collection[Requirement]:
        return "judge", "shared rubrics"

    def _recent(self, view: RunView, step: int) -> dict[int, Tally]:
        held: dict[int, Tally] = view.memories.get(self.actor) or {}
        return {number: tally for number, tally in held.items() if number >= step - self.settings.window}

    def remember(self, view: RunView, step: OpenStep) -> dict[int, Tally]:
        outcomes = view.outcomes(step.number)
        tally: Tally = Counter(
            (view.tasks[attempt.task].environment or "", key, outcome)
            for attempt in view.attempts(step.number).values()
            if attempt.arm == "plain"
            for key, outcome in outcomes.get(attempt.id, {}).items()
        )
        return self._recent(view, step.number + 1) | {step.number: tally}

    def choose(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> list[GuidanceChosen]:
        tally = sum(self._recent(view, view.finished_steps + 1).values(), Tally())
        faults = {rubric.id: rubric for rubric in step.shared_rubrics if rubric.weight < 0}
        plain = step.batch.group_size - math.floor(exact(self.settings.guided_share) * step.batch.group_size)
        guided: dict[str, list[str]] = defaultdict(list)
        for group in groups:
            guided[view.tasks[group.task].environment or ""] += group.rollouts[plain:]
        chosen: list[GuidanceChosen] = []
        for name, rollouts in guided.items():
            counts = {
                id_: (tally[name, (id_, rubric.version), "fail"], tally[name, (id_, rubric.version), "pass"])
                for id_, rubric in faults.items()
            }
            worst = recurring(counts, self.settings)
            if not rollouts or not worst:
                continue
            text = "\n".join(["Avoid these mistakes:", *(f"- {faults[id_].criterion}" for id_ in worst)])
            cause = "recurring: " + ", ".join(f"{id_} in {counts[id_][0]} of {sum(counts[id_])}" for id_ in worst)
            avoid = [{"rubric": id_, "failed": counts[id_][0], "passed": counts[id_][1]} for id_ in worst]
            evidence = {"environment": name, "avoid": avoid}
            chosen.append(
                GuidanceChosen(actor=self.actor, rollouts=rollouts, text=text, cause=cause, evidence=evidence)
            )
        return chosen
