"""A person's verdict, which counts before any judge's."""

from typing import get_args

from ...schemas.errors import BadInput
from ...schemas.facts import Verdict
from ...schemas.values import SET_BY_HAND, Outcome
from ..projections.views import live
from ..reports.names import RUBRICS_NAMED_IN, require_known
from ..reports.runs import Row
from ..reports.scope import Scope
from .transaction import checked_reason, commit_edit, person_named

_OUTCOMES = [outcome for outcome in get_args(Outcome) if outcome != "error"]


def _version(scope: Scope, rollout: Row, rubric: str) -> int:
    """That which the rollout was judged on, else the newest."""
    judged = f"{scope.known} AND step = {rollout['step']:d} AND rollout = $id AND rubric = $rubric"
    selects = (
        f"SELECT 1 AS rank, version, NULL AS task FROM {live('verdicts', judged)}",
        f"SELECT 2, version, task FROM {live('rubrics', f'{scope.known} AND id = $rubric')}",
        f"SELECT 2, version, NULL FROM {live('verdicts', f'{scope.known} AND rubric = $rubric')}",
    )
    query = f"FROM ({' UNION '.join(selects)}) ORDER BY rank, version DESC, task NULLS LAST LIMIT 1"
    (found,) = scope.rows(query, id=rollout["id"], rubric=rubric)
    if found["task"] not in (None, rollout["task"]):
        raise BadInput(
            f"{rubric!r} is for the task {found['task']!r}, and {rollout['id']!r} is of {rollout['task']!r}."
        )
    return found["version"]


def set_verdict(scope: Scope, id_: str, rubric: str, outcome: str | bool, reason: str | None, by: str | None) -> Row:
    reason, actor = checked_reason(reason), person_named(by)
    outcome = {True: "pass", False: "fail"}[outcome] if isinstance(outcome, bool) else outcome
    if outcome not in _OUTCOMES:
        raise BadInput(f"A person's verdict is one of {', '.join(_OUTCOMES)}, and not {outcome!r:.60}.")
    require_known(scope, "rollout", id_, ("rollouts", "id"))
    require_known(scope, "rubric", rubric, *RUBRICS_NAMED_IN)
    rollout = scope.rows(
        f"SELECT id, task, branch, step, split FROM {live('rollouts', f'{scope.known} AND id = $id')}", id=id_
    )[0]
    version = _version(scope, rollout, rubric)
    own = (
        f"{scope.known} AND step = {rollout['step']:d} AND rollout = $id AND rubric = $rubric AND version = {version:d}"
    )
    query = f"SELECT judge, outcome FROM {scope.verdicts(own)}"
    before = next(iter(scope.rows(query, id=id_, rubric=rubric)), None)
    if before == {"judge": actor, "outcome": outcome}:
        raise BadInput(f"{actor} has already given {id_!r} {outcome!r} on {rubric!r}.")
    place = {name: rollout[name] for name in ("branch", "step", "split")} | {"run": scope.name}
    about = {"rollout": id_, "rubric": rubric, "version": version, "outcome": outcome, "reason": reason}
    commit_edit(
        scope.database, scope.name, [Verdict.model_validate(place | about | {"judge": actor, "cause": SET_BY_HAND})]
    )
    notes = []
    if {"judge": actor, "outcome": outcome} not in scope.rows(query, id=id_, rubric=rubric):
        notes.append(f"It does not count, since {actor} is distrusted on step {rollout['step']}.")
    if scope.run["driven"] and rollout["split"] == "train" and rollout["step"] <= scope.run["step"]:
        notes.append(f"Step {rollout['step']} is finished, so this changes pass rates but not its update.")
    return {"run": scope.name, "step": rollout["step"], "actor": actor, **about, "before": before, "notes": notes}
