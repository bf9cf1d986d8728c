"""Rollouts for a person to browse or label, a page at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any, NamedTuple, TypedDict

from ...schemas.facts import Rollout
from ..log.reading import read_events, stream_events, whereabouts
from ..projections.views import live, person
from .names import version_meant
from .runs import Row
from .scope import PASSES_AND_FAILS, Scope

MOST_TRANSCRIPTS_SEARCHED = 2000
_ROWS_PER_READ = 20_000
_LARGEST_GROUP = 16
_LONGEST_PROMPT = 100
_STEPS_AT_ONCE = 40


class Search(NamedTuple):
    """Filters on rollouts. `text` is looked for in ids, prompts, errors and judges' reasons, or else in transcripts."""

    rubric: str | None = None
    outcome: str | None = None
    skill: str | None = None
    text: str = ""
    in_transcripts: bool = False
    version: int | None = None  # Of the rubric. The default is the newest.


class _Judged(TypedDict):
    id: str
    step: int
    arm: str
    reward: float | None
    passed: int
    failed: int


class SearchHit(_Judged):
    task: str
    error: str | None
    truncated: bool
    prompt: str | None


class GroupMember(_Judged):
    advantage: float | None
    answer: str
    group_size: int


class LabelTarget(TypedDict):
    rollout: str
    rubric: str


def _conditions(scope: Scope, search: Search) -> Iterator[str]:
    wanted = "outcome = $outcome" if search.outcome else "true"
    if search.rubric:
        version = version_meant(scope, search.rubric, search.version)
        verdicts = scope.verdicts(f"{scope.in_split} AND rubric = $rubric AND version = {version:d}")
        yield f"id IN (SELECT rollout FROM {verdicts} WHERE {wanted})"
    elif search.outcome:
        yield f"id IN (SELECT rollout FROM {scope.newest_verdicts(scope.in_split)} WHERE {wanted})"
    if search.skill:
        yield "list_contains(skills, $skill)"
    if search.text and not search.in_transcripts:
        holds = "contains(lower({}), lower($text))".format
        prompts = f"task IN (SELECT id FROM tasks WHERE run = $run AND {holds('prompt')})"
        reasons = f"id IN (SELECT rollout FROM verdicts WHERE {scope.in_split} AND {holds('reason')})"
        yield f"({' OR '.join([holds('id'), holds('task'), holds('error'), prompts, reasons])})"


def _texts(value: Any) -> Iterator[str]:
    """Every string in a JSON value."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _with_text(scope: Scope, rows: Sequence[Row], text: str) -> Iterator[Row]:
    """The rows whose transcript holds the text, read from the log a batch at a time."""
    for _, members in groupby(rows, key=lambda row: (row["commit"], row["row"] // _ROWS_PER_READ)):
        own = {row["id"]: row for row in members}
        read = stream_events(scope.database.log, Rollout, whereabouts(own.values()), "id", list(own))
        holding = {
            one.id
            for one in read
            if one.run == scope.name and any(text.casefold() in part.casefold() for part in _texts(one.messages))
        }
        yield from (row for id_, row in own.items() if id_ in holding)


def _with_counts(scope: Scope, rows: list[Row]) -> list[Any]:
    if not rows:
        return rows
    steps = f"step BETWEEN {min(row['step'] for row in rows):d} AND {max(row['step'] for row in rows):d}"
    source = scope.newest_verdicts(f"{scope.known} AND {steps} AND rollout IN (SELECT unnest($ids))")
    ids = [row["id"] for row in rows]
    counts = scope.rows(f"SELECT rollout, {PASSES_AND_FAILS} FROM {source} GROUP BY rollout", ids=ids)
    by_id = {row.pop("rollout"): row for row in counts}
    return [row | by_id.get(row["id"], {"passed": 0, "failed": 0}) for row in rows]


def _matching(scope: Scope, search: Search) -> str:
    return f"{live('rollouts', scope.in_split)} WHERE {' AND '.join(_conditions(scope, search)) or 'true'}"


def count_matches(scope: Scope, search: Search) -> int:
    """How many rollouts meet the filters. Text that is to be found in transcripts is not looked for."""
    return scope.rows(f"SELECT count(*) AS n FROM {_matching(scope, search)}", **search._asdict())[0]["n"]


def search_rollouts(scope: Scope, search: Search, limit: int, skip: int = 0) -> list[SearchHit]:
    """One page of the rollouts that match, newest first."""
    reads_transcripts = bool(search.text and search.in_transcripts)
    rows = scope.rows(
        f"""SELECT id, step, task, arm, reward, error, truncated, commit, row FROM {_matching(scope, search)}
        ORDER BY step DESC, commit DESC, row
        LIMIT {MOST_TRANSCRIPTS_SEARCHED if reads_transcripts else limit + skip:d}""",
        **search._asdict(),
    )
    found = _with_text(scope, rows, search.text) if reads_transcripts else rows
    page = list(islice(found, skip, skip + limit))
    tasks = live("tasks", f"{scope.known} AND id IN (SELECT unnest($ids::VARCHAR[]))")
    start = f"prompt[:{_LONGEST_PROMPT}] || if(length(prompt) > {_LONGEST_PROMPT}, '…', '')"
    query = f"SELECT id, arg_max({start}, commit) AS prompt FROM {tasks} GROUP BY id"
    prompts = {row["id"]: row["prompt"] for row in scope.rows(query, ids=[row["task"] for row in page])}
    return [row | {"prompt": prompts.get(row["task"])} for row in _with_counts(scope, page)]


def group_of(scope: Scope, step: int, task: str, split: str, group: str | None) -> list[GroupMember]:
    """The first rollouts of one group, with the rewards that they trained on, their advantages and last replies."""
    in_step = f"{scope.known} AND step = {step:d}"
    same = 'task = $task AND split = $split AND "group" IS NOT DISTINCT FROM $group'
    assigned = f"""(SELECT unnest(rollouts) AS id, unnest(rewards) AS earned, unnest(advantages) AS advantage
        FROM {live("advantages", in_step)})"""
    rows = scope.rows(
        f"""SELECT id, step, arm, coalesce(earned, reward) AS reward, advantage, commit, row,
            count(*) OVER () AS group_size
        FROM {live("rollouts", f"{in_step} AND {same}")}
        LEFT JOIN {assigned} USING (id) ORDER BY commit, row LIMIT {_LARGEST_GROUP}""",
        task=task,
        split=split,
        group=group,
    )
    read = read_events(scope.database.log, Rollout, whereabouts(rows), "id", [row["id"] for row in rows])
    answers = {one.id: one.answer for one in read if one.run == scope.name}
    return [row | {"answer": answers[row["id"]]} for row in _with_counts(scope, rows)]


def next_to_label(scope: Scope, rubric: str | None, outcome: str | None, skip: int) -> LabelTarget | None:
    """The next verdict that no person has labelled, in a fixed shuffled order, so that the sample is fair."""
    own = f"{scope.in_split} AND {'true' if rubric is None else 'rubric = $rubric'}"
    wanted = "outcome IN ('pass', 'fail')" if outcome is None else "outcome = $outcome"
    shuffled = f"SELECT DISTINCT step FROM {live('verdict_tallies', own)} ORDER BY md5(step::VARCHAR)"
    steps = [row["step"] for row in scope.rows(shuffled, rubric=rubric)]
    for first in range(0, len(steps), _STEPS_AT_ONCE):
        within = f"{own} AND step IN ({', '.join(map(str, steps[first : first + _STEPS_AT_ONCE]))})"
        rows = scope.rows(
            f"""SELECT rollout, rubric FROM {scope.newest_verdicts(within)}
            WHERE {wanted} AND NOT {person("judge")} ORDER BY hash(rollout, rubric) LIMIT {skip + 1:d}""",
            rubric=rubric,
            outcome=outcome,
        )
        if len(rows) > skip:
            return rows[skip]
        skip -= len(rows)
    return None
