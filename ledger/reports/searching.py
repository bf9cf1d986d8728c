"""Rollouts for a person to browse: the newest first, a page at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple

from ...schemas.facts import Rollout
from ..projections.stream import read_events, stream_events, whereabouts
from ..projections.views import live
from .runs import Row
from .scope import Scope

MOST_TRANSCRIPTS_SEARCHED = 2000
_ROWS_PER_READ = 20_000
_LARGEST_GROUP = 16
_LONGEST_PROMPT = 100


class Search(NamedTuple):
    """`text` is looked for in ids, prompts, errors and judges' reasons; with `in_transcripts`, in those instead."""

    rubric: str | None = None
    outcome: str | None = None
    skill: str | None = None
    text: str = ""
    in_transcripts: bool = False


def _conditions(scope: Scope, search: Search) -> Iterator[str]:
    if search.rubric or search.outcome:
        own = f"{scope.in_split} AND {'rubric = $rubric' if search.rubric else 'true'}"
        wanted = "outcome = $outcome" if search.outcome else "true"
        yield f"id IN (SELECT rollout FROM {scope.verdicts(own)} WHERE {wanted})"
    if search.skill:
        yield "list_contains(skills, $skill)"
    if search.text and not search.in_transcripts:
        holds = "contains(lower({}), lower($text))".format
        prompts = f"task IN (SELECT id FROM tasks WHERE run = $run AND {holds('prompt')})"
        reasons = f"id IN (SELECT rollout FROM verdicts WHERE {scope.in_split} AND {holds('reason')})"
        yield f"({' OR '.join([holds('id'), holds('task'), holds('error'), prompts, reasons])})"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _with_text(scope: Scope, rows: Sequence[Row], text: str) -> Iterator[Row]:
    for _, members in groupby(rows, key=lambda row: (row["commit"], row["row"] // _ROWS_PER_READ)):
        own = {row["id"]: row for row in members}
        read = stream_events(scope.database.log, Rollout, whereabouts(own.values()), "id", list(own))
        holding = {
            one.id
            for one in read
            if one.run == scope.name and any(text.casefold() in part.casefold() for part in _texts(one.messages))
        }
        yield from (row for id_, row in own.items() if id_ in holding)


def _with_counts(scope: Scope, rows: list[Row]) -> list[Row]:
    if not rows:
        return rows
    steps = f"step BETWEEN {min(row['step'] for row in rows):d} AND {max(row['step'] for row in rows):d}"
    source = scope.verdicts(f"{scope.known} AND {steps} AND rollout IN (SELECT unnest($ids))")
    counts = scope.rows(
        f"""SELECT rollout, count(*) FILTER (outcome = 'pass') AS passed, count(*) FILTER (outcome = 'fail') AS failed
        FROM {source} GROUP BY rollout""",
        ids=[row["id"] for row in rows],
    )
    by_id = {row.pop("rollout"): row for row in counts}
    return [row | by_id.get(row["id"], {"passed": 0, "failed": 0}) for row in rows]


def search_rollouts(scope: Scope, search: Search, limit: int, skip: int = 0) -> list[Row]:
    reads = bool(search.text and search.in_transcripts)
    rows = scope.rows(
        f"""SELECT id, step, task, arm, reward, error, truncated, commit, row FROM {live("rollouts", scope.in_split)}
        WHERE {" AND ".join(_conditions(scope, search)) or "true"} ORDER BY step DESC, commit DESC, row
        LIMIT {MOST_TRANSCRIPTS_SEARCHED if reads else limit + skip:d}""",
        **search._asdict(),
    )
    found = _with_text(scope, rows, search.text) if reads else rows
    page = list(islice(found, skip, skip + limit))
    tasks = live("tasks", f"{scope.known} AND id IN (SELECT unnest($ids::VARCHAR[]))")
    query = f"SELECT id, arg_max(prompt, commit)[:{_LONGEST_PROMPT}] AS prompt FROM {tasks} GROUP BY id"
    prompts = {row["id"]: row["prompt"] for row in scope.rows(query, ids=[row["task"] for row in page])}
    return [row | {"prompt": prompts.get(row["task"])} for row in _with_counts(scope, page)]


def group_of(scope: Scope, rollout: Row) -> list[Row]:
    """Those that met the same task beside it, with the rewards that they trained on, advantages and last replies."""
    step = f"{scope.known} AND step = {rollout['step']:d}"
    same = 'task = $task AND split = $own AND "group" IS NOT DISTINCT FROM $group'
    assigned = f"""(SELECT unnest(rollouts) AS id, unnest(rewards) AS earned, unnest(advantages) AS advantage
        FROM {live("advantages", step)})"""
    rows = scope.rows(
        f"""SELECT id, step, arm, coalesce(earned, reward) AS reward, advantage, commit, row
        FROM {live("rollouts", f"{step} AND {same}")}
        LEFT JOIN {assigned} USING (id) ORDER BY commit, row LIMIT {_LARGEST_GROUP}""",
        task=rollout["task"],
        own=rollout["split"],
        group=rollout["group"],
    )
    read = read_events(scope.database.log, Rollout, whereabouts(rows), "id", [row["id"] for row in rows])
    answers = {one.id: one.answer for one in read if one.run == scope.name}
    return [row | {"answer": answers[row["id"]]} for row in _with_counts(scope, rows)]
