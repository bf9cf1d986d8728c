"""Training curves: a run's metrics for each step, on its current branch and on those that it abandoned."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from ..projections.views import SUMS, TALLIED_AS, live
from .rubric_scores import rubric_scores
from .scope import Scope


class StepMetrics(TypedDict):
    branch: int
    step: int
    abandoned: bool
    trains_generator: bool
    rollouts: int
    scored: int  # The rollouts to which the environment gave a reward.
    reward: float | None  # The environment's.
    trained: int  # The rollouts that were given an advantage.
    trained_reward: float | None
    earned_reward: float | None  # The recipe's, before any length term, in all groups that a gate compared.
    generated_tokens: int | None
    loss: float | None
    groups: int  # Those with rewards to compare.
    equal_rewards: float | None  # The share of them whose rewards are all equal.
    no_signal: float | None  # The share in which no rollout has an advantage, or would have had one.
    judge_errors: float | None
    judge_tokens: int | None


class RewardCount(TypedDict):
    reward: float
    rollouts: int


_COUNTS = {"trained": 0, "groups": 0}
_COMPARED = "('equal rewards', 'mixed rewards', 'the batch was full')"  # A gate's causes once it has compared rewards.
_MOST_REWARDS = 21


def _flat_groups(scope: Scope) -> str:
    """SQL for each group: whether its rewards are all equal, and whether its advantages are all zero.

    A dropped group has no advantages. Its gate has compared its rewards, or else the environment's are compared.
    """
    flat = "min(reward) = max(reward)"
    if not scope.run["driven"]:
        return f"""SELECT branch, step, {flat} AS is_flat, is_flat AS is_idle FROM rollouts WHERE {scope.in_split}
            GROUP BY branch, step, task HAVING count(reward) > 1"""
    dropped = f"FROM gates WHERE {scope.in_steps} AND action = 'drop'"
    return f"""
        SELECT branch, step, {flat} AS is_flat, bool_and(advantage = 0) AS is_idle FROM (
            SELECT branch, step, unnest(rollouts) AS id, unnest(rewards) AS reward, unnest(advantages) AS advantage
            FROM advantages WHERE {scope.in_steps})
        GROUP BY branch, step, split_part(id, '-', 2) HAVING count(*) > 1
        UNION ALL SELECT branch, step, cause = 'equal rewards' AS is_flat, is_flat {dropped} AND cause IN {_COMPARED}
        UNION ALL SELECT branch, step, {flat} AS is_flat, is_flat FROM (FROM rollouts WHERE {scope.in_split})
        SEMI JOIN ({dropped} AND coalesce(cause, '') NOT IN {_COMPARED}) USING (branch, step, "group")
        GROUP BY branch, step, "group" HAVING count(reward) > 1"""


def curves(scope: Scope) -> list[StepMetrics]:
    """The metrics of each step that has rollouts, less the steps that a driver has not finished."""
    metrics = (
        f"SELECT branch, step, loss FROM steps WHERE {scope.in_steps}",
        f"""SELECT branch, step, len(rewards) AS trained, list_avg(rewards) AS trained_reward
        FROM advantages WHERE {scope.in_steps}""",
        f"""SELECT branch, step, list_avg(flatten(list((evidence->'rewards')::DOUBLE[]))) AS earned_reward
        FROM (FROM gates WHERE {scope.in_steps} AND cause IN {_COMPARED}) GROUP BY branch, step""",
        f"""SELECT branch, step, count(*) AS groups, avg(is_flat::INTEGER) AS equal_rewards,
            avg(is_idle::INTEGER) AS no_signal FROM ({_flat_groups(scope)}) GROUP BY ALL""",
        f"""SELECT branch, step, sum(errors) / sum(passed + failed + not_applicable + errors) AS judge_errors
        FROM verdict_tallies WHERE {scope.in_split} GROUP BY ALL""",
        f"""SELECT branch, step,
            sum(coalesce(prompt_tokens, 0) + coalesce(completion_tokens, 0))::BIGINT AS judge_tokens
        FROM model_calls WHERE {scope.in_steps} GROUP BY ALL""",
    )
    played = scope.rows(f"""
        SELECT branch, step, count(reward) AS scored, avg(reward) AS reward, count(*) AS rollouts,
            sum(generated_tokens)::BIGINT AS generated_tokens, bool_or(role = 'generator') AS trains_generator
        FROM rollouts WHERE {scope.in_split} GROUP BY ALL ORDER BY branch, step""")
    blank = dict.fromkeys(StepMetrics.__annotations__) | _COUNTS
    steps: dict[tuple[int, int], Any] = {(row["branch"], row["step"]): blank | row for row in played}
    for query in metrics:
        for row in scope.rows(query):
            steps.get((row["branch"], row["step"]), {}).update(row)
    ends = {row["branch"]: row["last_step"] for row in scope.rows("FROM branch_ends WHERE run = $run")}
    for row in steps.values():
        row["abandoned"] = row["step"] > ends.get(row["branch"], row["step"])
    return [row for row in steps.values() if row["abandoned"] or row["step"] <= scope.last_step]


def overall(steps: Sequence[Mapping[str, Any]], mean: str, count: str) -> float | None:
    """The mean over all these steps of a field that is itself a mean, of `count` things in each."""
    total = sum(row[count] for row in steps)
    return math.fsum(row[mean] * (row[count] / total) for row in steps if row[count]) if total else None


def open_rollouts(scope: Scope) -> dict[int, int]:
    """For each step that a driver has not finished, how many rollouts it has so far."""
    source = live("rollouts", f"{scope.in_split} AND step > {scope.last_step:d}")
    return {row["step"]: row["n"] for row in scope.rows(f"SELECT step, count(*) AS n FROM {source} GROUP BY step")}


def reward_counts(scope: Scope) -> list[RewardCount]:
    """How many rollouts got each reward. Where there are many rewards, each counts as the nearest of a few."""
    source = live("rollouts", f"{scope.in_split} AND reward IS NOT NULL")
    (known,) = scope.rows(f"SELECT count(DISTINCT reward) AS n, min(reward) AS low, max(reward) AS high FROM {source}")
    if known["n"] <= _MOST_REWARDS:
        return scope.rows(f"SELECT reward, count(*) AS rollouts FROM {source} GROUP BY ALL ORDER BY ALL")
    width = known["high"] / (_MOST_REWARDS - 1) - known["low"] / (_MOST_REWARDS - 1)
    query = f"SELECT round(reward / $width) * $width AS reward, count(*) AS rollouts FROM {source}"
    return scope.rows(f"{query} GROUP BY ALL ORDER BY ALL", width=width)


def outcome_counts(scope: Scope) -> dict[str, int]:
    """How many of the verdicts that count have each outcome."""
    (sums,) = scope.rows(f"SELECT {SUMS} FROM {scope.tallies(scope.in_split)}")
    return {name: sums[name] for name in TALLIED_AS.values() if sums[name]}


def held_out(scope: Scope) -> dict[int, float | None]:
    """By step, each evaluation's mean reward; where it has none, the share of its tasks' rubrics that passed."""
    source = live("rollouts", f"{scope.in_steps} AND split = 'eval'")
    if scope.split == "eval":
        return {}
    means = scope.rows(f"SELECT step, avg(reward) AS reward FROM {source} GROUP BY step ORDER BY step")
    results = {row["step"]: row["reward"] for row in means}
    if None in results.values():
        where = f"{scope.in_steps} AND split = 'eval'"
        scores = rubric_scores(scope.rows, scope.newest_verdicts(where), where, "step")
        results |= {step: one["mean_share"] for step, one in scores.items() if results[step] is None}
    return results
