"""A run's decisions, in the order in which they were made."""

from typing import NamedTuple, TypedDict

from ...schemas.errors import BadInput
from ...schemas.values import SET_BY_HAND
from ..projections.views import live
from .pool import overridden_decisions
from .scope import Scope


class HistoryRow(TypedDict):
    step: int
    action: str
    subject: str
    actor: str
    kind: str
    detail: str | None
    passed: int | None
    applicable: int | None
    overridden: bool


class GateRow(TypedDict):
    step: int
    group: str
    task: str
    weight: float
    cause: str
    result: str
    gap: float | None  # This and the threshold are None where the gate compares no rewards.
    threshold: float | None


class _Source(NamedTuple):
    """How one table's rows read as history. Each field but the table is SQL."""

    table: str
    action: str
    subject: str
    detail: str = "cause"
    actor: str = "actor"
    where: str = "true"
    counts: str = "NULL::BIGINT AS passed, NULL::BIGINT AS applicable"


_CHANGED = "list_filter(json_keys(changes), lambda name: name != 'steps')"
_CHANGES = f"""array_to_string(list_transform({_CHANGED}, lambda name: name || ': ' ||
    coalesce(changes->name->>0, 'unset') || ' to ' || coalesce(changes->name->>1, 'unset')), '; ')"""

_TRUSTED_STEPS = (
    "if(coalesce(first_step, last_step) IS NULL, 'all steps', concat('steps ', first_step, '-', last_step))"
)

_SOURCES = {
    "rubric": _Source(
        "rubric_decisions",
        "action",
        "rubric",
        "coalesce(reason, cause)",
        counts="passed, passed + failed AS applicable",
    ),
    # What a decision on a rubric does to its skill is part of that decision.
    "skill": _Source("skill_decisions", "action", "skill", "coalesce(reason, cause)", where="rubric IS NULL"),
    "verdict": _Source(
        "verdicts",
        "'override'",
        "rollout",
        "rubric || ' is ' || outcome || ': ' || reason",
        "judge",
        f"cause = '{SET_BY_HAND}'",
    ),
    "judge": _Source("trust_decisions", "action", "judge", f"{_TRUSTED_STEPS} || ': ' || coalesce(reason, '')"),
    "branch": _Source("branches", "'branch'", "'branch ' || branch"),
    # Running on for more steps changes no decision.
    "settings": _Source(
        "settings_changes",
        "'change'",
        f"array_to_string({_CHANGED}, ', ')",
        _CHANGES,
        "'config'",
        f"len({_CHANGED}) > 0",
    ),
    "tasks": _Source(
        "task_pools",
        "'replace'",
        "if(role = 'generator', role, split) || ' tasks'",
        "len(tasks) || ' tasks: ' || cause",
        where="cause != 'start'",
    ),
    "batch": _Source("batches", "'select'", "'batch ' || step", "array_to_string(tasks, ' ')"),
    "guidance": _Source(
        "guidance",
        "'guide'",
        "'batch ' || step",
        "concat_ws(' ', array_to_string(skills, ' '), '(' || cause || ')').trim()",
    ),
    "gate": _Source("gates", "action", '"group"', "cause || if(weight > 0, '; distils with weight ' || weight, '')"),
    "advantages": _Source(
        "advantages",
        "'assign'",
        "'batch ' || step",
        "len(rollouts) || ' rollouts, ' || len(list_filter(advantages, lambda a: a != 0)) || ' not zero'",
    ),
}

KINDS = tuple(_SOURCES)
# The kinds that every step has, and that would bury the others in a list.
EVERY_STEP = ("batch", "guidance", "gate", "advantages")


def history(scope: Scope, kind: str | None = None) -> list[HistoryRow]:
    """The decisions of one kind, or of all, oldest first."""
    if kind is not None and kind not in _SOURCES:
        raise BadInput(f"There is no kind of decision {kind!r}. Choose from {', '.join(_SOURCES)}.")
    selects = (
        f"""SELECT step, {source.action} AS action, {source.subject} AS subject, {source.actor} AS actor,
            '{name}' AS kind, {source.detail} AS detail, {source.counts}, commit, row
        FROM {live(source.table, scope.in_steps)} WHERE {source.where}"""
        for name, source in _SOURCES.items()
        if kind in (None, name)
    )
    rows = scope.rows(f"SELECT * EXCLUDE (row) FROM ({' UNION ALL '.join(selects)}) ORDER BY commit, row")
    overridden = overridden_decisions(scope) if kind in (None, "rubric", "skill") else set()
    for row in rows:
        place = row.pop("commit"), row["subject"]
        row["overridden"] = row["kind"] in ("rubric", "skill") and place in overridden
    return rows


def gates(scope: Scope) -> list[GateRow]:
    """What the gate decided on each group, oldest first."""
    return scope.rows(f"""
        SELECT step, "group", task, weight,
            cause || if(weight = 0 AND try_cast(evidence->>'opening' AS DOUBLE) > 0
                AND try_cast(evidence->>'warmup' AS DOUBLE) = 0, ', but distilling has yet to warm up', '') AS cause,
            CASE WHEN action = 'drop' THEN 'dropped' WHEN weight > 0 THEN 'kept and distilled'
                ELSE 'kept' END AS result,
            try_cast(evidence->>'gap' AS DOUBLE) AS gap, try_cast(evidence->>'threshold' AS DOUBLE) AS threshold
        FROM {live("gates", scope.in_steps)} ORDER BY commit, row""")
