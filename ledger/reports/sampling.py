"""What the sampler favoured over time, and how it filled its batches."""

from ..projections import views
from .runs import Row
from .scope import Scope

_MOST_STEPS = 40


def priorities_over_time(scope: Scope) -> list[Row]:
    """On evenly spaced steps that end with the last, where there are more than a chart could tell apart."""
    stride = max(1, -(-scope.last_step // _MOST_STEPS))
    spaced = f"step <= {scope.last_step:d} AND ({scope.last_step:d} - step) % {stride:d} = 0"
    if scope.run["driven"]:
        source = f"({views.priorities(views.recorded_evidence(f'{scope.known} AND {spaced}'))})"
    else:
        scope.database.add_user_views()
        source = f"(FROM sampling_priorities WHERE run = $run AND {spaced})"
    return scope.rows(f"SELECT step, task_type, capability, priority FROM {source} ORDER BY ALL")


def picks(scope: Scope) -> list[Row]:
    """For each step and path, its share of the batch."""
    return scope.rows(f"""
        SELECT step, path, count(*) / sum(count(*)) OVER (PARTITION BY step) AS share
        FROM (SELECT step, unnest(paths) AS path FROM {views.live("batches", scope.in_steps)})
        GROUP BY step, path ORDER BY ALL""")


def coverage(scope: Scope) -> list[Row]:
    """What ARISE's sampler went by."""
    return scope.rows(f"""
        SELECT step, try_cast(evidence->>'coverage' AS DOUBLE) AS coverage,
            try_cast(evidence->>'discovery_rate' AS DOUBLE) AS discovery_rate
        FROM {views.live("batches", f"{scope.in_steps} AND refill = 0")} WHERE coverage IS NOT NULL ORDER BY step""")
