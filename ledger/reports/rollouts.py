"""Finding rollouts, and reading one whole."""

from typing import get_args

from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import Diagnosis, ModelCall, Rollout
from ...schemas.values import Outcome
from ..projections.stream import read_events, whereabouts
from ..projections.views import live
from .names import RUBRICS_NAMED_IN, require_known
from .runs import Row
from .scope import Scope


def find_rollouts(
    scope: Scope,
    rubric: str | None = None,
    outcome: str | None = None,
    task: str | None = None,
    limit: int | None = None,
) -> list[Row]:
    """Oldest first. `rubric` and `outcome` look at the verdicts that count."""
    if outcome is not None and outcome not in get_args(Outcome):
        raise BadInput(f"There is no outcome {outcome!r}. Choose from {', '.join(get_args(Outcome))}.")
    rollouts, verdicts = scope.in_split, scope.in_split
    if task is not None:
        require_known(scope, "task", task, ("rollouts", "task"), ("tasks", "id"))
        rollouts += " AND task = $task"
    if rubric is not None:
        require_known(scope, "rubric", rubric, *RUBRICS_NAMED_IN)
        verdicts += " AND rubric = $rubric"
    wanted = "bool_or(outcome = $outcome)" if outcome else "true"
    return scope.rows(
        f"""
        SELECT id, step, task, split, arm, reward, error, truncated, skills,
            coalesce(passed, 0) AS passed, coalesce(failed, 0) AS failed
        FROM {live("rollouts", rollouts)} {"" if rubric or outcome else "LEFT"} JOIN (
            SELECT rollout AS id, count(*) FILTER (outcome = 'pass') AS passed,
                count(*) FILTER (outcome = 'fail') AS failed
            FROM {scope.verdicts(verdicts)} GROUP BY rollout HAVING {wanted}
        ) USING (id)
        ORDER BY step, commit, row LIMIT $limit""",
        rubric=rubric,
        outcome=outcome,
        task=task,
        limit=limit,
    )


def show(scope: Scope, id_: str, branch: int | None = None) -> Row:
    """With `branch`, the rollout that was made on it, even in a step that was later abandoned."""
    if branch is None:
        require_known(scope, "rollout", id_, ("rollouts", "id"))
    source = (
        live("rollouts", scope.known) if branch is None else f"(FROM rollouts WHERE run = $run AND branch = {branch:d})"
    )
    found = scope.rows(f"SELECT commit, row, branch, step FROM {source} WHERE id = $id", id=id_)
    if not found:
        raise BadInput(f"Branch {branch} of run {scope.name!r} made no rollout {id_!r}.")
    place = f"{scope.known} AND branch = {found[0]['branch']} AND step = {found[0]['step']}"
    own = f"{place} AND rollout = $id"
    log = scope.database.log
    rollout = next(r for r in read_events(log, Rollout, whereabouts(found[:1]), "id", [id_]) if r.run == scope.name)
    worded = f"""(SELECT id AS rubric, version, nullif(arg_max(criterion, commit), '') AS criterion
        FROM rubrics WHERE run = $run AND branch <= {scope.run["branch"] if branch is None else branch} GROUP BY ALL)"""
    verdicts = scope.rows(
        f"""SELECT rubric, version, outcome, judge, score, reason, cause, fingerprint, shortened_by,
            (commit, row) IN (SELECT (commit, row) FROM {scope.verdicts(own)}) AS counts, criterion
        FROM verdicts LEFT JOIN {worded} USING (rubric, version) WHERE {own} ORDER BY rubric, version, commit, row""",
        id=id_,
    )
    diagnosed = [row["commit"] for row in scope.rows(f"SELECT commit FROM diagnoses WHERE {own}", id=id_)]
    diagnoses = read_events(log, Diagnosis, diagnosed, "rollout", [id_])
    called = scope.rows(f"SELECT commit FROM model_calls WHERE {place} AND subject = $id", id=id_)
    calls = read_events(log, ModelCall, (row["commit"] for row in called), "subject", [id_])
    step = f"{scope.known} AND branch >= {rollout.branch} AND step = {rollout.step}"
    assigned = scope.rows(
        f"SELECT advantages[list_position(rollouts, $id)] AS value FROM advantages WHERE {step} ORDER BY commit", id=id_
    )
    return rollout.model_dump(mode="json", exclude={"token_ids", "loss_mask", "logprobs"}) | {
        "advantage": assigned[0]["value"] if assigned else None,
        "verdicts": verdicts,
        "diagnosis": [item for diagnosis in diagnoses for item in diagnosis.items],
        "judge_calls": [call.model_dump(exclude={*Event.model_fields, "subject"}) for call in calls],
    }
