"""The small queries of edits and of a new branch."""

from typing import NamedTuple

from ...schemas.values import Split
from ..projections.views import live, standing_verdicts
from .names import RUBRICS_NAMED_IN, require_known, rubric_versions
from .scope import Scope


class RolloutPlace(NamedTuple):
    task: str
    branch: int
    step: int
    split: Split


def last_begun_step(scope: Scope) -> int:
    """The step under way, else the last."""
    (begun,) = scope.rows(f"SELECT coalesce(max(step), 0) AS step FROM {live('batches', scope.known)}")
    return max(scope.run["step"], begun["step"])


def newest_versions(scope: Scope) -> dict[str, int]:
    """Of each rubric, the newest version that has a verdict or a wording."""
    rows = scope.rows(f"SELECT rubric, max(version) AS newest FROM {rubric_versions(scope)} GROUP BY rubric")
    return {row["rubric"]: row["newest"] for row in rows}


def task_ids(scope: Scope) -> set[str]:
    """Those that only a rollout names, too."""
    named = f"SELECT id FROM {live('tasks', scope.known)} UNION SELECT task FROM {live('rollouts', scope.known)}"
    return {row["id"] for row in scope.rows(named)}


def generated_task_ids(scope: Scope, after_step: int | None = None) -> set[str]:
    """The tasks that the Generator wrote: on any branch, or on the current one after a step."""
    written = "run = $run AND parent IS NOT NULL"
    source = f"tasks WHERE {written}" if after_step is None else live("tasks", f"{written} AND step > {after_step:d}")
    return {row["id"] for row in scope.rows(f"SELECT id FROM {source}")}


def active_twin(scope: Scope, rubric: str, criterion: str) -> str | None:
    """Another active rubric that all tasks share, and that has had this criterion."""
    twins = scope.rows(
        f"""SELECT arg_max(rubric, commit) AS id FROM {live("rubric_decisions", scope.known)}
        WHERE rubric != $id AND action IN ('add', 'retire', 'reinstate') AND rubric IN (
            SELECT id FROM rubrics WHERE run = $run AND criterion = $criterion AND criterion != '' AND task IS NULL)
        GROUP BY rubric HAVING arg_max(action, (commit, row)) != 'retire'""",
        id=rubric,
        criterion=criterion,
    )
    return twins[0]["id"] if twins else None


def rollout_place(scope: Scope, id_: str) -> RolloutPlace:
    require_known(scope, "rollout", id_, ("rollouts", "id"))
    source = live("rollouts", f"{scope.known} AND id = $id")
    return RolloutPlace(**scope.rows(f"SELECT task, branch, step, split FROM {source}", id=id_)[0])


def version_to_judge(scope: Scope, rollout: str, step: int, rubric: str) -> tuple[int, str | None]:
    """The version that a rollout was judged on, else the newest; and the task that the rubric is for, if any."""
    require_known(scope, "rubric", rubric, *RUBRICS_NAMED_IN)
    judged = f"{scope.known} AND step = {step:d} AND rollout = $id AND rubric = $rubric"
    selects = (
        f"SELECT 1 AS rank, version, NULL AS task FROM {live('verdicts', judged)}",
        f"SELECT 2, version, task FROM {live('rubrics', f'{scope.known} AND id = $rubric')}",
        f"SELECT 2, version, NULL FROM {live('verdict_tallies', f'{scope.known} AND rubric = $rubric')}",
    )
    query = f"FROM ({' UNION '.join(selects)}) ORDER BY rank, version DESC, task NULLS LAST LIMIT 1"
    (found,) = scope.rows(query, id=rollout, rubric=rubric)
    return found["version"], found["task"]


def counting_verdict(scope: Scope, rollout: str, step: int, rubric: str, version: int) -> dict[str, str] | None:
    """The judge and outcome of the verdict that counts."""
    own = f"{scope.known} AND step = {step:d} AND rollout = $id AND rubric = $rubric AND version = {version:d}"
    rows = scope.rows(f"SELECT judge, outcome FROM {scope.verdicts(own)}", id=rollout, rubric=rubric)
    return rows[0] if rows else None


def own_verdict(scope: Scope, rollout: str, step: int, rubric: str, version: int, judge: str) -> str | None:
    """The outcome of a judge's latest verdict, unless they withdrew it."""
    own = f"{scope.known} AND step = {step:d} AND rollout = $id AND rubric = $rubric AND version = {version:d}"
    source = standing_verdicts(f"{own} AND judge = $judge")
    query = f"SELECT arg_max(outcome, (commit, row)) AS outcome FROM {source}"
    return scope.rows(query, id=rollout, rubric=rubric, judge=judge)[0]["outcome"]
