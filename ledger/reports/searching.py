"""Rollouts for a person to browse, a page at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypedDict

from ...schemas.facts import Rollout
from ..log.reading import read_events, stream_events, whereabouts
from ..projections.views import live
from .names import version_meant
from .paging import Page
from .runs import Row
from .scope import PASSES_AND_FAILS, Scope

MOST_TRANSCRIPTS_SEARCHED = 2000
_ROWS_PER_READ = 20_000
_LARGEST_GROUP = 16
_LONGEST_PROMPT = 200
_NEWEST = "step DESC, commit DESC, row"
_SORTABLE = ("result", "id", "step", "task", "prompt", "reward", "failed", "pass_rate")
_BY_COLUMNS = {
    "task": "task = $task",
    "min_reward": "reward >= $min_reward",
    "max_reward": "reward <= $max_reward",
    "first_step": "step >= $first_step",
    "last_step": "step <= $last_step",
    "ids": "id IN (SELECT unnest($ids::VARCHAR[]))",
    "skill": "list_contains(skills, $skill)",
    "skill_version": "skill_versions[list_position(skills, $skill)] = $skill_version",
}


class Search(NamedTuple):
    """Filters on rollouts. `text` is looked for in ids, prompts, errors and judges' reasons, or else in transcripts."""

    rubric: str | None = None
    outcome: str | None = None
    skill: str | None = None
    text: str = ""
    in_transcripts: bool = False
    version: int | None = None  # Of the rubric. The default is the newest.
    judge: str | None = None
    task: str | None = None
    min_reward: float | None = None
    max_reward: float | None = None
    first_step: int | None = None
    last_step: int | None = None
    skill_version: int | None = None
    ids: tuple[str, ...] | None = None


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


def _conditions(scope: Scope, search: Search) -> Iterator[str]:
    yield from (condition for name, condition in _BY_COLUMNS.items() if getattr(search, name) is not None)
    if search.rubric:
        version = version_meant(scope, search.rubric, search.version)
        verdicts = scope.verdicts(f"{_judged_in(scope, search)} AND rubric = $rubric AND version = {version:d}")
    else:
        verdicts = scope.newest_verdicts(_judged_in(scope, search))
    if search.rubric or search.outcome or search.judge:
        yield f"id IN (SELECT rollout FROM {verdicts} WHERE {'outcome = $outcome' if search.outcome else 'true'})"
    if search.text and not search.in_transcripts:
        holds = "contains(lower({}), lower($text))".format
        prompts = f"task IN (SELECT id FROM tasks WHERE run = $run AND {holds('prompt')})"
        reasons = f"id IN (SELECT rollout FROM verdicts WHERE {scope.in_split} AND {holds('reason')})"
        yield f"({' OR '.join([holds('id'), holds('task'), holds('error'), prompts, reasons])})"


def _judged_in(scope: Scope, search: Search) -> str:
    """SQL for the verdicts that a search looks at. With a `judge`, it is as if that were the only one."""
    names = ("judge", "first_step", "last_step")
    conditions = {"judge": "judge = $judge", **_BY_COLUMNS}
    return " AND ".join([scope.in_split, *(conditions[name] for name in names if getattr(search, name) is not None)])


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


def _counts(scope: Scope, where: str) -> str:
    return f"(SELECT rollout AS id, {PASSES_AND_FAILS} FROM {scope.newest_verdicts(where)} GROUP BY rollout)"


def _with_counts(scope: Scope, rows: list[Row], judge: str | None = None) -> list[Any]:
    if not rows:
        return rows
    steps = ", ".join(str(step) for step in {row["step"] for row in rows})
    where = f"{scope.known} AND step IN ({steps}) AND rollout IN (SELECT unnest($ids))"
    source = _counts(scope, f"{where} AND judge = $judge" if judge else where)
    counts = scope.rows(f"FROM {source}", ids=[row["id"] for row in rows], judge=judge)
    by_id = {row.pop("id"): row for row in counts}
    return [row | by_id.get(row["id"], {"passed": 0, "failed": 0}) for row in rows]


def _prompts(where: str) -> str:
    start = f"prompt[:{_LONGEST_PROMPT}] || if(length(prompt) > {_LONGEST_PROMPT}, '…', '')"
    return f"(SELECT id AS task, arg_max({start}, commit) AS prompt FROM {live('tasks', where)} GROUP BY id)"


def _matching(scope: Scope, search: Search) -> str:
    return f"(FROM {live('rollouts', scope.in_split)} WHERE {' AND '.join(_conditions(scope, search)) or 'true'})"


def result_of(error: str | None, reward: float | None, passed: int, failed: int) -> str | None:
    """How a rollout did, in a word: by its reward, where 1 is a success, or else by its verdicts."""
    if error:
        return "broken"
    if reward is None and not passed + failed:
        return None
    score = passed / (passed + failed) if reward is None else reward
    if score >= 1:
        return "success"
    return "partial" if score > 0 else "failure"


def holding_text(scope: Scope, search: Search) -> Search:
    """A search in transcripts, as one for the ids that it finds among the newest rollouts that meet the filters."""
    rows = scope.rows(
        f"SELECT id, commit, row FROM {_matching(scope, search)} ORDER BY {_NEWEST} LIMIT {MOST_TRANSCRIPTS_SEARCHED}",
        **search._asdict(),
    )
    ids = tuple(row["id"] for row in _with_text(scope, rows, search.text))
    return search._replace(text="", in_transcripts=False, ids=ids)


def count_matches(scope: Scope, search: Search) -> int:
    """How many rollouts meet the filters. Text that is to be found in transcripts is left to `holding_text`."""
    return scope.rows(f"SELECT count(*) AS n FROM {_matching(scope, search)}", **search._asdict())[0]["n"]


def search_rollouts(scope: Scope, search: Search, page: Page) -> list[SearchHit]:
    """One page of the rollouts that meet the filters, by default the newest first."""
    source = _matching(scope, search)
    if page.sort == "prompt":
        source += f" LEFT JOIN {_prompts(scope.known)} USING (task)"
    elif page.sort in ("failed", "pass_rate", "result"):  # Only these read all the run's verdicts.
        counts = _counts(scope, _judged_in(scope, search))
        source = f"""(SELECT *, passed / nullif(passed + failed, 0) AS pass_rate,
            if(error IS NULL, coalesce(reward, pass_rate), '-infinity') AS result
            FROM {source} LEFT JOIN {counts} USING (id))"""
    rows = scope.rows(
        f"""SELECT id, step, task, arm, reward, error, truncated FROM {source}
        {page.order_by(_SORTABLE, _NEWEST)} {page.limit}""",
        **search._asdict(),
    )
    named = _prompts(f"{scope.known} AND id IN (SELECT unnest($ids::VARCHAR[]))")
    prompts = {row["task"]: row["prompt"] for row in scope.rows(f"FROM {named}", ids=[row["task"] for row in rows])}
    return [row | {"prompt": prompts.get(row["task"])} for row in _with_counts(scope, rows, search.judge)]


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
