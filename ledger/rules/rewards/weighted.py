"""Rewards from rubrics with signed weights. A negative weight describes a fault, which is met when it fails."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction

from ....schemas.parts import PointsReward, WeightedReward
from ..kinds import Earning, OpenStep, Requirement, Reward, RunView
from ..missing_work import unbroken
from ..numbers import exact
from ..values import Group, RubricKey

Rated = Sequence[tuple[Fraction, Fraction]]  # For each rubric, its weight and a score on which 1 is desired.


def points(rated: Rated) -> tuple[Fraction, Fraction]:
    """The points of the criteria that were met, and the sum of the positive weights."""
    met = sum((weight * (score if weight >= 0 else 1 - score) for weight, score in rated), Fraction(0))
    return met, sum((weight for weight, _ in rated if weight > 0), Fraction(0))


def whole_columns(
    scores: Mapping[str, Mapping[RubricKey, Fraction]], rollouts: Sequence[str], keys: Sequence[RubricKey]
) -> dict[RubricKey, list[Fraction]]:
    """The rubrics that have a score for each of these rollouts."""
    rows = [scores.get(id_, {}) for id_ in rollouts]
    return {key: [row[key] for row in rows] for key in keys if rows and all(key in row for row in rows)}


class Points(Reward[PointsReward]):
    """The share of a task's points that a rollout earns, plus the environment's reward where there is one."""

    counts_rubrics = "by weight"

    @property
    def requires(self) -> Collection[Requirement]:
        return "judge", "task rubrics"

    def earned(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> dict[str, Earning]:
        if not groups:
            return {}
        outcomes = view.outcomes(step.number, groups[0].split)
        earned: dict[str, Earning] = {}
        for group in groups:
            weights = {(rubric.id, rubric.version): exact(rubric.weight) for rubric in step.rubrics_of(group)}
            for id_ in unbroken(view, step, group):
                row = outcomes.get(id_, {})
                applicable = [key for key in weights if row.get(key) in ("pass", "fail")]
                met, positive = points([(weights[key], Fraction(row[key] == "pass")) for key in applicable])
                if positive:
                    verified = exact(view.attempts(step.number, group.split)[id_].reward or 0.0)
                    earned[id_] = Earning(verified + met / positive, {"points": float(met), "of": float(positive)})
        return earned


class Weighted(Reward[WeightedReward]):
    """RLER's weighted score. A rubric that lacks a score anywhere in a group counts for none of its rollouts."""

    counts_rubrics = "by weight"

    @property
    def requires(self) -> Collection[Requirement]:
        return "judge", "some rubrics"

    def earned(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> dict[str, Earning]:
        if not groups:
            return {}
        scores = view.scores(step.number, groups[0].split)
        earned: dict[str, Earning] = {}
        for group in groups:
            rollouts = unbroken(view, step, group)
            columns = whole_columns(scores, rollouts, step.keys_of(group))
            weights = [exact(view.pool.wordings[key].weight) for key in columns]
            for id_, row in zip(rollouts, zip(*columns.values(), strict=True), strict=False):
                met, positive = points(list(zip(weights, row, strict=True)))
                score = met / max(positive, 1)
                given = view.attempts(step.number, group.split)[id_].terms
                terms = {name: given.get(name, 0.0) for name in self.settings.terms}
                others = sum(exact(weight) * exact(terms[name]) for name, weight in self.settings.terms.items())
                earned[id_] = Earning(exact(self.settings.rubric_weight) * score + others, {"S": float(score)} | terms)
        return earned
