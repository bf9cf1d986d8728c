"""What `rubricdb train` asks the ledger about its own run."""

import json
from typing import Any

from ..projections.database import Database
from ..projections.views import SUMS, live
from .scope import make_scope


def first_seed(database: Database, run: str) -> int | None:
    """The seed that the run started with, whatever the setting is now. None if there is no such run."""
    rows = database.rows("SELECT seed FROM runs WHERE run = $run", {"run": run})
    return rows[0]["seed"] if rows else None


def first_hash(database: Database, run: str) -> str:
    """The chain's hash where the run started, which tells it from a run of the same name in another ledger."""
    return database.log.chain.hash_at(database.value("SELECT commit FROM runs WHERE run = $run", {"run": run}))


def rollout_metrics(database: Database, run: str, step: int, policy_version: int) -> dict[str, Any]:
    """The lengths and staleness of a step's unbroken training rollouts, and the tokens of its model calls so far."""
    in_step = f"run = $run AND step = {step:d}"
    (metrics,) = database.rows(
        f"""FROM (
            SELECT avg(generated_tokens) AS "length/mean", max(generated_tokens) AS "length/max",
                avg(truncated::INTEGER) AS "length/truncated",
                avg({policy_version:d} - policy_version) AS "staleness/mean",
                max({policy_version:d} - policy_version) AS "staleness/max"
            FROM {live("rollouts", f"{in_step} AND split = 'train' AND error IS NULL")}
        ), (
            SELECT coalesce(sum(prompt_tokens), 0)::BIGINT AS "judge_tokens/prompt",
                coalesce(sum(completion_tokens), 0)::BIGINT AS "judge_tokens/completion"
            FROM {live("model_calls", in_step)}
        )""",
        {"run": run},
    )
    return metrics


def recorded_metrics(database: Database, run: str, step: int) -> dict[str, Any]:
    """The metrics of a finished step, with the branch that it is on."""
    source = live("steps", f"run = $run AND step = {step:d}")
    (row,) = database.rows(f"SELECT branch, metrics FROM {source}", {"run": run})
    return json.loads(row["metrics"]) | {"branch": row["branch"]}


def step_pass_rates(database: Database, run: str, step: int, split: str) -> dict[str | None, float | None]:
    """The pass rate in one step of each shared rubric, at its newest version; under None, of tasks' own together."""
    scope = make_scope(database, run, steps=(step, step), split=split)
    is_own = f"rubric IN (SELECT id FROM {live('rubrics', 'run = $run AND task IS NOT NULL')})"
    rows = scope.rows(f"""
        SELECT if({is_own}, NULL, rubric) AS shared, if({is_own}, 0, version) AS wording, {SUMS}
        FROM {scope.tallies(scope.in_split)} GROUP BY shared, wording ORDER BY shared, wording""")
    return {row["shared"]: row["pass_rate"] for row in rows}


def had_a_reward(database: Database, run: str) -> bool:
    """Whether any rollout had a reward: in a group that was trained on, or that a gate dropped for another reason."""
    trained = live("steps", "run = $run AND rollouts > 0")
    dropped = live("gates", "run = $run AND action = 'drop' AND cause != 'no rewards'")
    return bool(database.rows(f"SELECT 1 FROM {trained} UNION ALL SELECT 1 FROM {dropped} LIMIT 1", {"run": run}))
