"""Training health: what a trainer recorded of each finished step, and what its rollouts tell without one."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from ..projections.views import live
from .scope import Scope

THROUGHPUT = "tokens/second"
_LARGEST = 1e300  # Beyond it, sums overflow.
_MAY_NOT_APPLY = ("kl/reference", "clipped_share")  # A loss that has no such figure records a null in every step.


class Health(NamedTuple):
    """Metrics go by the names in docs/metrics.md, with `loss` and `THROUGHPUT`."""

    values: dict[str, dict[int, float]]  # For each metric, by step.
    gaps: dict[str, list[int]]  # The steps that name a metric but have no finite number: NaN is recorded as null.
    skipped: list[int]  # The steps in which the optimizer skipped an update.


def _of_steps(scope: Scope) -> dict[int, dict[str, Any]]:
    finished = f"{scope.in_split} AND step <= {scope.last_step:d} AND error IS NULL"
    played = scope.rows(f"""
        SELECT step, avg(generated_tokens) AS "length/mean", max(generated_tokens) AS "length/max",
            avg(truncated::INTEGER) AS "length/truncated", sum(generated_tokens)::BIGINT AS tokens
        FROM {live("rollouts", finished)} GROUP BY step HAVING tokens IS NOT NULL ORDER BY step""")
    tokens = {row["step"]: row.pop("tokens") for row in played}
    steps = {row.pop("step"): row for row in played}
    trained = scope.rows(f"SELECT step, rollouts, loss, metrics FROM {live('steps', scope.in_steps)} ORDER BY step")
    has_a_loss = any(row["loss"] is not None for row in trained)
    for row in trained:
        metrics = steps.setdefault(row["step"], {})
        metrics |= json.loads(row["metrics"] or "{}")
        if row["loss"] is not None or (has_a_loss and row["rollouts"]):
            metrics["loss"] = row["loss"]
        seconds = metrics.get("seconds/step")
        if isinstance(seconds, int | float) and 0 < seconds < _LARGEST and row["step"] in tokens:
            metrics[THROUGHPUT] = tokens[row["step"]] / seconds
    return steps


def health(scope: Scope) -> Health:
    """Every metric that is a number, on the run's current branch."""
    values = defaultdict(dict)
    gaps = defaultdict(list)
    skipped = []
    for step, metrics in sorted(_of_steps(scope).items()):
        if metrics.get("skipped") is True:
            skipped.append(step)
        for name, value in metrics.items():
            is_number = type(value) in (int, float)
            if is_number and abs(value) < _LARGEST:
                values[name][step] = float(value)
            elif is_number or value is None:
                gaps[name].append(step)
    applicable = {name: steps for name, steps in gaps.items() if name in values or name not in _MAY_NOT_APPLY}
    return Health(dict(values), applicable, skipped)
