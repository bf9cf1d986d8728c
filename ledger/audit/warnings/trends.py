"""Rubrics that rise while the task's reward falls, as they do when the policy has learnt to please the judge."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...projections.views import live
from ...reports.figures import listed, percent, span
from ...reports.scope import Scope
from ..results import AuditWarning
from .arrays import Floats, Indices, RunArrays

_STRETCHES = (2, 4, 8)
_MIN_GROUPS = 5
_MIN_FALL_Z = 3.5
_MIN_RISE_Z = 3.0
_MIN_LONE_RISE_Z = 4.5
_RUBRICS_NAMED = 3


class _Steps(NamedTuple):
    first: int
    last: int

    def hold(self, steps: Indices) -> np.ndarray:
        return (steps >= self.first) & (steps <= self.last)


class _Rise(NamedTuple):
    rubric: int
    before: float
    after: float


def _stretches(steps: Indices) -> Iterator[tuple[_Steps, _Steps]]:
    """Each earlier and later stretch to compare, among the run's halves, quarters and eighths."""
    distinct = np.unique(steps)
    for count in sorted({min(count, len(distinct)) for count in _STRETCHES} - {0}):
        yield from combinations([_Steps(int(one[0]), int(one[-1])) for one in np.array_split(distinct, count)], 2)


def _fall(before: Floats, after: Floats) -> float:
    """The fall in standard errors. It is over groups, since the rollouts of one task are not independent."""
    if min(len(before), len(after)) < _MIN_GROUPS:
        return 0.0
    scale = max(float(np.abs(before).max()), float(np.abs(after).max()), 1e-300)
    before = before / scale
    after = after / scale
    error = np.sqrt(before.var(ddof=1) / len(before) + after.var(ddof=1) / len(after))
    return float((before.mean() - after.mean()) / max(error, 1e-9))


def _rising(arrays: RunArrays, earlier: _Steps, later: _Steps) -> list[_Rise]:
    """If the rubrics that both stretches have rose as a whole: those that did, the surest first."""
    masks = [stretch.hold(arrays.step)[arrays.rollout].astype(float) for stretch in (earlier, later)]
    counts = np.array([arrays.per_rubric(mask) for mask in masks])
    common = np.flatnonzero(counts.min(axis=0) > 0)
    counts = counts[:, common]
    passes = np.array([arrays.per_rubric(mask * arrays.passed)[common] for mask in masks])
    pooled = passes.sum(axis=0) / counts.sum(axis=0)
    weights = counts.prod(axis=0) / counts.sum(axis=0)
    rates = passes / counts
    gains = weights * (rates[1] - rates[0])
    variances = weights * pooled * (1 - pooled)
    all_rose = gains.sum() > _MIN_RISE_Z * np.sqrt(variances.sum())
    # One alone is enough where it is beyond doubt: a rubric for being right falls with the reward, and would hide it.
    one_rose = (gains > _MIN_LONE_RISE_Z * np.sqrt(variances)).any()
    if not (all_rose or one_rose):
        return []
    return [_Rise(int(common[n]), *map(float, rates[:, n])) for n in np.argsort(-gains, kind="stable") if gains[n] > 0]


def _warning(scope: Scope, arrays: RunArrays, split: str) -> AuditWarning | None:
    source = live("rollouts", f"{scope.in_steps} AND split = $split AND reward IS NOT NULL")
    query = f"SELECT step, avg(reward ORDER BY id) AS reward FROM {source} GROUP BY step, task ORDER BY step, task"
    groups = scope.query(query, split=split)
    steps = groups["step"].to_numpy()
    rewards = groups["reward"].to_numpy()
    falls = [(_fall(*(rewards[one.hold(steps)] for one in pair)), pair) for pair in _stretches(steps)]
    is_held_out = split != scope.split
    for fall, (earlier, later) in sorted(falls, reverse=True):
        # An evaluation answers for the training since the one before it.
        trained = [_since_last(one, steps) if is_held_out else one for one in (earlier, later)]
        rises = _rising(arrays, *trained) if fall >= _MIN_FALL_Z else []
        if rises:
            before, after = (float(rewards[one.hold(steps)].mean()) for one in (earlier, later))
            named = [f"{arrays.name(one.rubric)} from {percent(one.before)} to {percent(one.after)}" for one in rises]
            message = (
                f"The {'held-out' if is_held_out else 'task'} reward fell from {before:.3g} in {span(*earlier)} to "
                f"{after:.3g} in {span(*later)}, while rubrics rose: {listed(named, _RUBRICS_NAMED, '--json')}."
            )
            evidence = {"split": split, "before": list(earlier), "after": list(later), "rewards": [before, after]}
            ids = [arrays.rubrics[one.rubric][0] for one in rises]
            evidence |= {"rubrics": ids, "versions": [arrays.rubrics[one.rubric][1] for one in rises]}
            return AuditWarning(kind="reward-falls", subject=ids[0], message=message, evidence=evidence)
    return None


def _since_last(stretch: _Steps, evaluated: Indices) -> _Steps:
    """The training steps that these evaluations answer for. One before training gets the first steps."""
    if not stretch.last:
        first_trained = int(evaluated[evaluated > 0].min())
        return _Steps(0, max(first_trained // 4, 1))
    previous = int(evaluated[evaluated < stretch.first].max(initial=0))
    # The later half, which is nearer to the weights that were evaluated.
    return _Steps((previous + stretch.first + 1) // 2, stretch.last)


def reward_falls(scope: Scope, arrays: RunArrays) -> Iterator[AuditWarning]:
    splits = [scope.split, "eval"] if scope.split == "train" else [scope.split]
    yield from filter(None, (_warning(scope, arrays, split) for split in splits))
