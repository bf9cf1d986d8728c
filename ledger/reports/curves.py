"""Training curves: a run's metrics for each step, on its current branch and on those that it abandoned."""

from dataclasses import replace
from typing import Any, TypedDict

from ..projections.views import live
from .scope import Scope
from .stats import stats_by


class StepMetrics(TypedDict):
    branch: int
    step: int
    abandoned: bool
    reward: float | None  # The environment's; where that gives none, what the recipe made of the verdicts.
    trained_reward: float | None
    rollouts: int
    generated_tokens: int | None
    loss: float | None
    no_signal: float | None
    judge_errors: float | None
    judge_tokens: int | None


def _without_signal(scope: Scope) -> str:
    """SQL for the share of groups in which no rollout is better than another: by advantage, or else by reward."""
    if not scope.run["driven"]:
        return f"""SELECT branch, step, avg(flat::INTEGER) AS no_signal FROM (
            SELECT branch, step, min(reward) = max(reward) AS flat FROM rollouts WHERE {scope.in_split}
            GROUP BY branch, step, task HAVING count(reward) > 1) GROUP BY ALL"""
    nonzero = "list_filter(rollouts, lambda id, n: advantages[n] != 0)"
    groups = f"list_unique(list_transform({nonzero}, lambda id: split_part(id, '-', 2)))"
    played = f"SELECT branch, step, sum(len(tasks)) AS played FROM batches WHERE {scope.in_steps} GROUP BY ALL"
    return f"""SELECT branch, step, 1 - {groups} / played AS no_signal
        FROM advantages JOIN ({played}) USING (branch, step) WHERE {scope.in_steps}"""


def curves(scope: Scope) -> list[StepMetrics]:
    """The metrics of each step that has rollouts."""
    metrics = (
        f"SELECT branch, step, loss FROM steps WHERE {scope.in_steps}",
        f"SELECT branch, step, list_avg(rewards) AS trained_reward FROM advantages WHERE {scope.in_steps}",
        _without_signal(scope),
        f"""SELECT branch, step, sum(errors) / sum(passed + failed + not_applicable + errors) AS judge_errors
        FROM verdict_tallies WHERE {scope.in_split} GROUP BY ALL""",
        f"""SELECT branch, step,
            sum(coalesce(prompt_tokens, 0) + coalesce(completion_tokens, 0))::BIGINT AS judge_tokens
        FROM model_calls WHERE {scope.in_steps} GROUP BY ALL""",
    )
    rows = scope.rows(f"""
        SELECT branch, step, avg(reward) AS reward, count(*) AS rollouts,
            sum(generated_tokens)::BIGINT AS generated_tokens, bool_or(role = 'generator') AS trains_generator
        FROM rollouts WHERE {scope.in_split} GROUP BY ALL ORDER BY branch, step""")
    steps = {(row["branch"], row["step"]): dict.fromkeys(StepMetrics.__annotations__) | row for row in rows}
    for query in metrics:
        for row in scope.rows(query):
            steps.get((row["branch"], row["step"]), {}).update(row)
    ends = {row["branch"]: row["last_step"] for row in scope.rows("FROM branch_ends WHERE run = $run")}
    rows: list[Any] = list(steps.values())
    for row in rows:
        row["abandoned"] = row["step"] > ends.get(row["branch"], row["step"])
        trains_generator = row.pop("trains_generator")
        if row["reward"] is None and scope.run["driven"] and not trains_generator:
            row["reward"] = row["trained_reward"]
    return rows


def held_out(scope: Scope) -> dict[int, float | None]:
    """By step, each evaluation's mean reward; where it has none, the share of its tasks' rubrics that passed."""
    if scope.split == "eval" or not scope.rows(f"FROM {live('rollouts', scope.in_steps)} WHERE split = 'eval' LIMIT 1"):
        return {}
    results = {}
    for row in stats_by(replace(scope, split="eval"), "step"):
        by_rubrics = row["rubric_scores"]["mean_share"] if row["rubric_scores"] else None
        results[row.get("step")] = by_rubrics if row["mean_reward"] is None else row["mean_reward"]
    return results
