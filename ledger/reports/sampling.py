"""What the sampler favours, and how it filled its batches."""

import math
from collections import defaultdict
from typing import Any, NamedTuple, TypedDict

from ..projections import views
from .scope import Scope

_MOST_STEPS = 40


class Priority(TypedDict):
    task_type: str
    capability: str
    priority: float


class PriorityRow(Priority):
    successes: float
    failures: float
    estimated: bool  # No sampler drove the run, so this is what ARISE's would hold.


class PriorityHistory(NamedTuple):
    now: list[PriorityRow]
    steps: list[int]
    by_cell: dict[tuple[str, str], dict[int, float]]  # By task type and capability, and then by step.


class PathShare(TypedDict):
    step: int
    path: str
    share: float


class Coverage(TypedDict):
    step: int
    coverage: float
    discovery_rate: float | None


def _priorities(scope: Scope, steps: str) -> str:
    """SQL for the priorities at the steps that meet a condition: as recorded, or else as estimated."""
    if scope.run["driven"]:
        return f"({views.priorities(views.recorded_evidence(f'{scope.known} AND {steps}'))})"
    scope.database.add_user_views()
    return f"(FROM sampling_priorities WHERE run = $run AND {steps})"


def _last_step(scope: Scope) -> int:
    """The scope's last step that has a rollout."""
    query = f"SELECT max(step) AS step FROM {views.live('rollouts', 'run = $run')} WHERE step <= {scope.last_step:d}"
    return scope.rows(query)[0]["step"] or 0


def _ranked(rows: list[Any]) -> list[PriorityRow]:
    for row in rows:  # Parallel sums differ in their last digits from one call to the next.
        row |= {name: round(value, 12) for name, value in row.items() if isinstance(value, float)}
    return sorted(rows, key=lambda row: (-row["priority"], row["task_type"], row["capability"]))


def priorities(scope: Scope) -> list[PriorityRow]:
    """What the sampler takes into the batch after the scope's last step, most favoured first."""
    return _ranked(scope.rows(f"SELECT * EXCLUDE (run, step) FROM {_priorities(scope, f'step = {_last_step(scope)}')}"))


def priorities_over_time(scope: Scope) -> PriorityHistory:
    """`priorities`, and what they were at as many steps as a chart can tell apart. An import's are estimated once."""
    last = _last_step(scope)
    played = f"SELECT DISTINCT step FROM {views.live('rollouts', scope.in_split)} ORDER BY step DESC"
    steps = [row["step"] for row in scope.rows(played) if row["step"] <= last]
    spaced = sorted({last, *steps[:: math.ceil(len(steps) / _MOST_STEPS) or 1]})
    source = _priorities(scope, f"step IN ({', '.join(map(str, spaced))})")
    by_cell: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    newest = []
    for row in scope.rows(f"SELECT * EXCLUDE (run) FROM {source} ORDER BY step"):
        step = row.pop("step")
        by_cell[row["task_type"], row["capability"]][step] = row["priority"]
        if step == last:
            newest.append(row)
    return PriorityHistory(_ranked(newest), spaced, dict(by_cell))


def picks(scope: Scope) -> list[PathShare]:
    """The share of each step's batch that each of the sampler's paths picked."""
    return scope.rows(f"""
        SELECT step, path, count(*) / sum(count(*)) OVER (PARTITION BY step) AS share
        FROM (SELECT step, unnest(paths) AS path FROM {views.live("batches", scope.in_steps)})
        GROUP BY step, path ORDER BY ALL""")


def coverage(scope: Scope) -> list[Coverage]:
    """The coverage of tasks by rubrics, and the chance of discovery, that ARISE's sampler saw at each step."""
    return scope.rows(f"""
        SELECT step, try_cast(evidence->>'coverage' AS DOUBLE) AS coverage,
            try_cast(evidence->>'discovery_rate' AS DOUBLE) AS discovery_rate
        FROM {views.live("batches", f"{scope.in_steps} AND refill = 0")} WHERE coverage IS NOT NULL ORDER BY step""")
