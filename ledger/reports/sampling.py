"""What the sampler favours, and how it filled its batches."""

import math
from typing import TypedDict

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


class StepPriority(Priority):
    step: int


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


def priorities(scope: Scope) -> list[PriorityRow]:
    """What the sampler takes into the batch after the scope's last step, most favoured first."""
    last = f"step = (SELECT max(step) FROM {views.live('rollouts', 'run = $run')} WHERE step <= {scope.last_step})"
    rows = scope.rows(f"SELECT * EXCLUDE (run, step) FROM {_priorities(scope, last)}")
    for row in rows:  # Parallel sums differ in their last digits from one call to the next.
        row |= {name: round(value, 12) for name, value in row.items() if isinstance(value, float)}
    return sorted(rows, key=lambda row: (-row["priority"], row["task_type"], row["capability"]))


def priorities_over_time(scope: Scope) -> list[StepPriority]:
    """The priorities at evenly spaced steps that end with the last, no more than a chart could tell apart."""
    stride = max(1, math.ceil(scope.last_step / _MOST_STEPS))
    spaced = f"step <= {scope.last_step:d} AND ({scope.last_step:d} - step) % {stride:d} = 0"
    return scope.rows(f"SELECT step, task_type, capability, priority FROM {_priorities(scope, spaced)} ORDER BY ALL")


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
