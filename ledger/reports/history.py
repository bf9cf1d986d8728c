"""A run's decisions, in the order in which they were made."""

from collections.abc import Collection
from typing import Any, NamedTuple, TypedDict

from ...schemas.errors import BadInput
from ...schemas.values import SET_BY_HAND, WITHDRAWN
from ..projections.views import live
from .paging import Page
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


class NumberedRow(HistoryRow):
    number: int  # From 1, among the decisions of the kinds that were asked for.


class ActionCount(TypedDict):
    action: str
    decisions: int


class HistoryFilter(NamedTuple):
    """With no `kind`, every kind but those of every step. `text` is looked for in subjects, actors and details."""

    kind: str | None = None
    action: str | None = None
    text: str = ""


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
        f"CASE WHEN cause = '{WITHDRAWN}' THEN 'withdraw' WHEN second_opinion THEN 'label' ELSE 'override' END",
        "rollout",
        f"rubric || if(cause = '{WITHDRAWN}', '', ' is ' || outcome) || ': ' || reason",
        "judge",
        f"cause IN ('{SET_BY_HAND}', '{WITHDRAWN}')",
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


def _decisions(scope: Scope, kinds: Collection[str]) -> str:
    """SQL for the decisions of these kinds, each with its `commit` and `row`."""
    for kind in kinds:
        if kind not in _SOURCES:
            raise BadInput(f"There is no kind of decision {kind!r}. Choose from {', '.join(_SOURCES)}.")
    selects = (
        f"""SELECT step, {source.action} AS action, {source.subject} AS subject, {source.actor} AS actor,
            '{name}' AS kind, {source.detail} AS detail, {source.counts}, commit, row
        FROM {live(source.table, scope.in_steps)} WHERE {source.where}"""
        for name, source in _SOURCES.items()
        if name in kinds
    )
    return f"({' UNION ALL '.join(selects)})"


def _with_overrides(scope: Scope, rows: list[Any]) -> list[Any]:
    """Gives each row `overridden` in place of its `commit`."""
    pooled = ("rubric", "skill")
    overridden = overridden_decisions(scope) if any(row["kind"] in pooled for row in rows) else set()
    for row in rows:
        place = row.pop("commit"), row["subject"]
        row["overridden"] = row["kind"] in pooled and place in overridden
    return rows


def history(scope: Scope, kind: str | None = None) -> list[HistoryRow]:
    """The decisions of one kind, or of all, oldest first."""
    source = _decisions(scope, KINDS if kind is None else [kind])
    return _with_overrides(scope, scope.rows(f"SELECT * EXCLUDE (row) FROM {source} ORDER BY commit, row"))


def _matching(scope: Scope, wanted: HistoryFilter) -> str:
    """SQL for the decisions that pass a filter, which takes `$action` and `$text`."""
    kinds = [wanted.kind] if wanted.kind else [kind for kind in KINDS if kind not in EVERY_STEP]
    numbered = f"SELECT *, row_number() OVER (ORDER BY commit, row) AS number FROM {_decisions(scope, kinds)}"
    of_action = "action = $action" if wanted.action else "true"
    with_text = "contains(lower(concat_ws(' ', subject, actor, detail)), lower($text))" if wanted.text else "true"
    return f"(FROM ({numbered}) WHERE {of_action} AND {with_text})"


def action_counts(scope: Scope, wanted: HistoryFilter) -> list[ActionCount]:
    """How many of the decisions that pass a filter have each action."""
    query = f"SELECT action, count(*) AS decisions FROM {_matching(scope, wanted)} GROUP BY ALL ORDER BY ALL"
    return scope.rows(query, action=wanted.action, text=wanted.text)


def history_page(scope: Scope, wanted: HistoryFilter, page: Page) -> list[NumberedRow]:
    """A page of the decisions that pass a filter, by default oldest first."""
    order = page.order_by(("number", "step", "action", "subject", "actor", "detail"), "number")
    query = f"SELECT * EXCLUDE (row) FROM {_matching(scope, wanted)} {order} {page.limit}"
    return _with_overrides(scope, scope.rows(query, action=wanted.action, text=wanted.text))
