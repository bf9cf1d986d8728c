"""Finding rollouts, and reading one whole."""

from collections.abc import Iterator
from typing import Any, TypedDict, cast

from ...schemas.citations import cited_in
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import Diagnosis, ModelCall, Rollout
from ..log.blocks import table_rows, to_events
from ..log.reading import read_events, tables_at, whereabouts
from ..projections.views import live
from .filters import RolloutFilter, select_rollouts
from .names import require_known
from .scope import Scope


class RolloutFields(TypedDict):
    id: str
    step: int
    task: str
    split: str
    arm: str
    reward: float | None
    error: str | None
    truncated: bool
    skills: list[str]


class RolloutRow(RolloutFields):
    passed: int
    failed: int
    version: int | None  # Of the rubric that was asked about, if one was.


class VerdictRow(TypedDict):
    rubric: str
    version: int
    outcome: str
    judge: str
    score: float | None
    reason: str | None
    cites: list[int]  # The positions, from 1, of the messages that the reason cites.
    cause: str | None
    fingerprint: str | None
    shortened_by: int | None
    counts: bool
    criterion: str | None


class JudgeCall(TypedDict):
    judge: str
    purpose: str
    fingerprint: str
    model: str | None
    attempt: int
    prompt_tokens: int | None
    completion_tokens: int | None
    seconds: float
    error: str | None
    raw: str | None


class RolloutDetails(RolloutFields):
    """A `Rollout` less its tokens, with all that was said about it."""

    run: str
    branch: int
    time: str | None
    group: str | None
    role: str
    parent: str | None
    policy: str | None
    policy_version: int | None
    skill_versions: list[int]
    terms: dict[str, float] | None
    generated_tokens: int | None
    generated_chars: int | None
    placement: str | None
    prompt_messages: int | None
    imported_from: str | None
    details: dict[str, Any] | None
    guidance: str | None
    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    plain_prompt_ids: list[int] | None
    advantage: float | None
    verdicts: list[VerdictRow]
    diagnosis: list[dict[str, Any]]
    judge_calls: list[JudgeCall]


def count_rollouts(scope: Scope, wanted: RolloutFilter) -> int:
    """How many rollouts `find_rollouts` gives with no limit."""
    matching, parameters = select_rollouts(scope, wanted)
    return scope.rows(f"SELECT count(*) AS n FROM {matching}", **parameters)[0]["n"]


def find_rollouts(scope: Scope, wanted: RolloutFilter, limit: int | None) -> list[RolloutRow]:
    """The rollouts that match, oldest first."""
    matching, parameters = select_rollouts(scope, wanted, with_note=True)
    return scope.rows(
        f"""
        SELECT id, step, task, split, arm, reward, error, truncated, skills, passed, failed, $version::BIGINT AS version
        FROM {matching} ORDER BY step, commit, row LIMIT $limit""",
        limit=limit,
        **parameters,
    )


def read_rollouts(scope: Scope) -> Iterator[Rollout]:
    """The rollouts, whole and oldest first. Which they are is settled now, and the log is read as they are used."""
    places = list(table_rows(scope.query(f"SELECT commit, row FROM {live('rollouts', scope.in_split)} ORDER BY ALL")))
    tables = tables_at(scope.database.log, Rollout, places)
    return (rollout for table in tables for rollout in to_events(Rollout, table))


def show(scope: Scope, id_: str, branch: int | None = None) -> RolloutDetails:
    """One rollout with its transcript. With `branch`, the one that was made on it, even in an abandoned step."""
    if branch is None:
        require_known(scope, "rollout", id_, ("rollouts", "id"))
        source = live("rollouts", scope.known)
    else:
        source = f"(FROM rollouts WHERE run = $run AND branch = {branch:d})"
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
    details = rollout.model_dump(mode="json", exclude={"token_ids", "loss_mask", "logprobs"}) | {
        "advantage": assigned[0]["value"] if assigned else None,
        "verdicts": [row | {"cites": cited_in(row["reason"])} for row in verdicts],
        "diagnosis": [item for diagnosis in diagnoses for item in diagnosis.items],
        "judge_calls": [call.model_dump(exclude={*Event.model_fields, "subject"}) for call in calls],
    }
    return cast(RolloutDetails, details)


def content_parts(message: dict[str, Any]) -> list[Any]:
    """The parts of a message's content, whatever shape an imported log gave it."""
    content = message.get("content") or ""
    return content if isinstance(content, list) else [content]


def tool_calls(message: dict[str, Any]) -> Iterator[dict[str, Any] | str]:
    """Each call's `name` and `arguments`, or its text if it has another shape."""
    calls = message.get("tool_calls") or []
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else call
        yield function if isinstance(function, dict) else str(call)
