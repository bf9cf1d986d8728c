"""The filters on rollouts that `rollouts`, `grade`, `discover` and `export` share."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from ...schemas.errors import BadInput
from ...schemas.values import Outcome
from ..log.files import FileLog
from ..projections.views import live
from .names import require_known, version_meant
from .scope import PASSES_AND_FAILS, Scope
from .sql import run_query


@dataclass(frozen=True)
class RolloutFilter:
    """Which rollouts are meant. `rubric` and `outcome` look at the verdicts that count."""

    rubric: str | None = None
    outcome: str | None = None
    task: str | None = None
    version: int | None = None  # Of the rubric. The default is the newest.
    min_reward: float | None = None
    max_reward: float | None = None
    where: str | None = None  # A condition in SQL on the table `rollouts`, with `passed` and `failed`.

    def __post_init__(self) -> None:
        if self.outcome is not None and self.outcome not in get_args(Outcome):
            raise BadInput(f"There is no outcome {self.outcome!r}. Choose from {', '.join(get_args(Outcome))}.")
        if self.version is not None and self.rubric is None:
            raise BadInput("A version belongs to a rubric. Name the rubric too.")
        for bound in (self.min_reward, self.max_reward):
            if bound is not None and (not isinstance(bound, int | float) or math.isnan(bound)):
                raise BadInput(f"A bound on the reward is a number, and not {bound!r:.60}.")
        if self.min_reward is not None and self.max_reward is not None and self.min_reward > self.max_reward:
            raise BadInput(f"No reward is at least {self.min_reward:g} and at most {self.max_reward:g}.")


class Selection(NamedTuple):
    """A subquery for the rollouts that match, and its parameters: `scope.rows(f"FROM {sql}", **parameters)`.

    It has the columns of the table `rollouts`, and `passed` and `failed`.
    """

    sql: str
    parameters: dict[str, Any]


def select_rollouts(scope: Scope, wanted: RolloutFilter, *, with_note: bool = False) -> Selection:
    """The rollouts of the scope's split that match. `with_note` warns if a rubric's older versions are left out."""
    version = None
    if wanted.rubric is not None:
        version = version_meant(scope, wanted.rubric, wanted.version, with_note=with_note)
    if wanted.task is not None:
        require_known(scope, "task", wanted.task, ("rollouts", "task"), ("tasks", "id"))
    parameters = {**vars(wanted), "version": version}
    sql = _by_columns_and_verdicts(scope, wanted, version)
    if wanted.where is None:
        return Selection(sql, parameters)
    ids = _ids_where(scope, Selection(sql, parameters), wanted.where)
    return Selection(f"(FROM {sql} WHERE id IN (SELECT unnest($chosen::VARCHAR[])))", parameters | {"chosen": ids})


def _by_columns_and_verdicts(scope: Scope, wanted: RolloutFilter, version: int | None) -> str:
    conditions = [scope.in_split]
    if wanted.task is not None:
        conditions.append("task = $task")
    if wanted.min_reward is not None:
        conditions.append("reward >= $min_reward")
    if wanted.max_reward is not None:
        conditions.append("reward <= $max_reward")
    if wanted.rubric is None:
        verdicts = scope.newest_verdicts(scope.in_split)
    else:
        verdicts = scope.verdicts(f"{scope.in_split} AND rubric = $rubric AND version = {version:d}")
    having = "bool_or(outcome = $outcome)" if wanted.outcome else "true"
    judged = f"SELECT rollout AS id, {PASSES_AND_FAILS} FROM {verdicts} GROUP BY rollout HAVING {having}"
    join = "JOIN" if wanted.rubric or wanted.outcome else "LEFT JOIN"
    return f"""(SELECT * REPLACE (coalesce(passed, 0) AS passed, coalesce(failed, 0) AS failed)
        FROM {live("rollouts", " AND ".join(conditions))} {join} ({judged}) USING (id))"""


def _ids_where(scope: Scope, among: Selection, condition: str) -> list[str]:
    """The rollouts that meet a user's condition, which runs in the sandbox of `rubricdb sql`."""
    if not condition.strip():
        raise BadInput("The condition `where` is empty. Give one in SQL, such as: reward > 0 AND NOT truncated")
    # On a line of its own, so that an error quotes it alone, and a comment ends with it.
    query = f"SELECT id FROM {among.sql} AS rollouts WHERE (\n{condition}\n)"
    parameters = {"run": scope.name, "split": scope.split, **among.parameters}
    log = FileLog(scope.database.log.folder, may_be_new=True)
    return run_query(log, query, parameters, messages_of=scope.name).column("id").to_pylist()
