"""A run's figures for each step, on its current branch and on those that it abandoned."""

from collections import defaultdict
from dataclasses import replace

from ..projections.views import live
from .runs import Row
from .scope import Scope
from .stats import stats_by


def _by_step(scope: Scope, query: str) -> dict[tuple[int, int], Row]:
    return {(row.pop("branch"), row.pop("step")): row for row in scope.rows(query)}


def _without_signal(scope: Scope) -> str:
    """The share of groups in which no rollout is better than another: by advantage, or else by reward."""
    if not scope.run["driven"]:
        return f"""SELECT branch, step, avg(flat::INTEGER) AS no_signal FROM (
            SELECT branch, step, min(reward) = max(reward) AS flat FROM rollouts WHERE {scope.in_split}
            GROUP BY branch, step, task HAVING count(reward) > 1) GROUP BY ALL"""
    telling = "list_filter(rollouts, lambda id, n: advantages[n] != 0)"
    groups = f"list_unique(list_transform({telling}, lambda id: split_part(id, '-', 2)))"
    played = f"SELECT branch, step, sum(len(tasks)) AS played FROM batches WHERE {scope.in_steps} GROUP BY ALL"
    return f"""SELECT branch, step, 1 - {groups} / played AS no_signal, list_avg(rewards) AS recipe_reward
        FROM advantages JOIN ({played}) USING (branch, step) WHERE {scope.in_steps}"""


def curves(scope: Scope) -> list[Row]:
    """`reward` is the environment's, or where that gives none, what the recipe made of the verdicts."""
    queries = (
        f"""SELECT branch, step, avg(reward) AS reward, count(*) AS rollouts,
            sum(generated_tokens)::BIGINT AS generated_tokens, bool_or(role = 'generator') AS is_generators
        FROM rollouts WHERE {scope.in_split} GROUP BY ALL""",
        f"SELECT branch, step, loss FROM steps WHERE {scope.in_steps}",
        _without_signal(scope),
        f"""SELECT branch, step, sum(errors) / sum(passed + failed + not_applicable + errors) AS judge_errors
        FROM verdict_tallies WHERE {scope.in_split} GROUP BY ALL""",
        f"""SELECT branch, step,
            sum(coalesce(prompt_tokens, 0) + coalesce(completion_tokens, 0))::BIGINT AS judge_tokens
        FROM model_calls WHERE {scope.in_steps} GROUP BY ALL""",
    )
    steps: dict[tuple[int, int], Row] = defaultdict(dict)
    for number, query in enumerate(queries):
        for place, figures in _by_step(scope, query).items():
            if not number or place in steps:
                steps[place] |= figures
    ends = {row["branch"]: row["last_step"] for row in scope.rows("FROM branch_ends WHERE run = $run")}
    rows = []
    for (branch, step), figures in sorted(steps.items()):
        by_recipe, is_generators = figures.pop("recipe_reward", None), figures.pop("is_generators")
        if figures["reward"] is None and not is_generators:
            figures["reward"] = by_recipe
        rows.append({"branch": branch, "step": step, "abandoned": step > ends.get(branch, step)} | figures)
    return rows


def held_out(scope: Scope) -> list[Row]:
    """The mean reward of each evaluation, or where there is none, the share of its tasks' rubrics that passed."""
    if scope.split == "eval" or not scope.rows(f"FROM {live('rollouts', scope.in_steps)} WHERE split = 'eval' LIMIT 1"):
        return []
    rows = []
    for row in stats_by(replace(scope, split="eval"), "step"):
        by_rubrics = (row["rubric_scores"] or {}).get("mean_share")
        rows.append({"step": row["step"], "held_out": by_rubrics if row["mean_reward"] is None else row["mean_reward"]})
    return rows
