"""A run's totals: rollouts, verdicts, rewards and pass@k, in all or by group."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict, cast

from ...schemas.errors import BadInput
from ...schemas.scores import snapped
from ...schemas.values import UNTYPED
from ..projections.views import COUNTS, live, task_types
from .figures import chance_all_drawn_from
from .rubric_scores import RubricScores, rubric_scores
from .rubrics import PassRate, with_interval
from .runs import Row
from .scope import Scope

_GROUPINGS = {"step": "step", "task_type": f"coalesce(task_type, '{UNTYPED}')", "policy": "policy"}


class Totals(TypedDict):
    tasks: int
    tasks_tried: int
    rollouts: int
    scored_rollouts: int
    verdicts: int
    mean_reward: float | None  # The environment's.
    pass_at_k: dict[str, float]
    pass_hat_k: dict[str, float]


class ScoredTotals(Totals):
    rubric_scores: RubricScores | None


class Stats(ScoredTotals):
    mean_trained_reward: float | None  # After the recipe's shaping, over the rollouts that were given an advantage.


class GroupStats(Stats, total=False):
    """The stats of one group, with the one key that they are grouped by."""

    step: int
    task_type: str
    policy: str | None


class TagStats(Stats, PassRate):
    tag: str | None
    rubrics: int


def totals(rows: Sequence[Row]) -> Totals:
    """Sums rows of `task`, `reward`, `rollouts` and `verdicts`. pass@k needs every reward to be 0 or 1."""
    attempts: Counter[str] = Counter()
    successes: Counter[str] = Counter()
    rewards: Counter[float] = Counter()
    for row in rows:
        if row["reward"] is not None:
            attempts[row["task"]] += row["rollouts"]
            rewards[row["reward"]] += row["rollouts"]
            if snapped(row["reward"]) == 1:
                successes[row["task"]] += row["rollouts"]
    binary = attempts if all(snapped(reward) in (0, 1) for reward in rewards) else {}
    all_pass = chance_all_drawn_from((n, successes[task]) for task, n in binary.items())
    all_fail = chance_all_drawn_from((n, n - successes[task]) for task, n in binary.items())
    tasks = len({row["task"] for row in rows})
    scored = attempts.total()
    return {
        "tasks": tasks,
        "tasks_tried": tasks,
        "rollouts": sum(row["rollouts"] for row in rows),
        "scored_rollouts": scored,
        "verdicts": sum(row["verdicts"] for row in rows),
        "mean_reward": math.fsum(reward * (n / scored) for reward, n in rewards.items()) if scored else None,
        "pass_at_k": {str(k): 1 - chance for k, chance in enumerate(all_fail, 1)},
        "pass_hat_k": {str(k): chance for k, chance in enumerate(all_pass, 1)},
    }


def _grouped(scope: Scope, key: str, joins: str) -> dict[Any, list[Row]]:
    """The rows that `totals` sums, by `key`. `joins` is SQL that gives each rollout its number of `verdicts`."""
    assigned = f"""(SELECT unnest(rollouts) AS id, unnest(rewards) AS trained_reward
        FROM {live("advantages", scope.in_steps)})"""
    groups = defaultdict(list)
    for row in scope.rows(f"""
        SELECT {key} AS key, task, reward, count(*) AS rollouts, coalesce(sum(verdicts), 0)::BIGINT AS verdicts,
            count(trained_reward) AS trained, avg(trained_reward) AS trained_reward
        FROM {live("rollouts", scope.in_split)} {joins} LEFT JOIN {assigned} USING (id) GROUP BY ALL ORDER BY key"""):
        groups[row["key"]].append(row)
    return groups


def _stats(rows: Sequence[Row], scores: RubricScores | None) -> Stats:
    trained = sum(row["trained"] for row in rows)
    mean = math.fsum(row["trained_reward"] * (row["trained"] / trained) for row in rows if row["trained"])
    # Rounded, since parallel sums differ in their last digits from one call to the next.
    return {**totals(rows), "rubric_scores": scores, "mean_trained_reward": round(mean, 12) if trained else None}


def _by_rollouts(scope: Scope, key: str, join: str = "") -> tuple[dict[Any, list[Row]], dict[Any, RubricScores]]:
    """The rows to sum and the rubric scores, for a `key` that is a property of each rollout."""
    verdicts = f"SELECT rollout AS id, count(*) AS verdicts FROM {live('verdicts', scope.in_split)} GROUP BY ALL"
    groups = _grouped(scope, key, f"{join} LEFT JOIN ({verdicts}) USING (id)")
    return groups, rubric_scores(scope.rows, scope.newest_verdicts(scope.in_split), scope.in_split, key, join)


def stats(scope: Scope) -> Stats:
    """The totals of the scope. Over a whole run, `tasks` includes those that no batch has reached yet."""
    groups, scores = _by_rollouts(scope, "NULL")
    rows = groups.get(None, [])
    whole = _stats(rows, scores.get(None))
    if scope.steps is None:
        pools = live("task_pools", f"{scope.known} AND split = $split AND role IS DISTINCT FROM 'generator'")
        newest = scope.rows(f"SELECT tasks FROM {pools} ORDER BY commit DESC LIMIT 1")
        whole["tasks"] = len({row["task"] for row in rows}.union(*(pool["tasks"] for pool in newest)))
    return whole


def _stats_by_tag(scope: Scope) -> list[TagStats]:
    """A row for each tag, over the verdicts on rubrics with that tag and the rollouts that have such a verdict."""
    tags = f"""SELECT id AS rubric, version, unnest(list_distinct(arg_max(tags, (commit, row)))) AS tag
        FROM {live("rubrics", scope.known)} GROUP BY id, version"""
    verdicts = f"(FROM {scope.newest_verdicts(scope.in_split)} LEFT JOIN ({tags}) USING (rubric, version))"
    by_rollout = f"SELECT rollout AS id, tag, count(*) AS verdicts FROM {verdicts} GROUP BY ALL"
    groups = _grouped(scope, "tag", f"JOIN ({by_rollout}) USING (id)")
    scores = rubric_scores(scope.rows, verdicts, scope.in_split, "part", per="tag")
    counted = scope.rows(f"SELECT tag, count(DISTINCT rubric) AS rubrics, {COUNTS} FROM {verdicts} GROUP BY tag")
    counts = {row.pop("tag"): row for row in counted}
    return [
        {"tag": tag, **_stats(rows, scores.get(tag)), "rubrics": counts[tag]["rubrics"], **with_interval(counts[tag])}
        for tag, rows in groups.items()
    ]


def stats_by(scope: Scope, by: str) -> list[GroupStats] | list[TagStats]:
    """The totals for each step, task type, policy or rubric tag."""
    if by == "tag":
        return _stats_by_tag(scope)
    if by not in _GROUPINGS:
        raise BadInput(f"Stats cannot be grouped by {by!r}. Choose from {', '.join(_GROUPINGS)}, tag.")
    types = f"LEFT JOIN {task_types(scope.known)} USING (run, task)" if by == "task_type" else ""
    groups, scores = _by_rollouts(scope, _GROUPINGS[by], types)
    return [cast(GroupStats, {by: key, **_stats(rows, scores.get(key))}) for key, rows in groups.items()]
