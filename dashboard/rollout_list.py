"""The table of the rollouts that a search finds, and a search's place in the address."""

from functools import partial

from ..ledger.reports.searching import Search, SearchHit, count_matches, result_of, search_rollouts
from . import html, tables, url
from .tables import Column
from .view import View

_NAMES_IN_THE_ADDRESS = {"text": "find", "in_transcripts": "transcripts", "ids": "id"}


def _badges(row: SearchHit) -> list[str | None]:
    result = result_of(row["error"], row["reward"], row["passed"], row["failed"])
    return [result, "cut off" if row["truncated"] else None, "guided" if row["arm"] == "guided" else None]


_COLUMNS: list[Column[SearchHit]] = [
    Column("Rollout", "id", width=135),
    Column("Result", _badges, "badge", 140, sort="result"),
    Column("Reward", "reward", "number", 75),
    Column("Rubrics passed", tables.pass_rate, "share", 125, sort="pass_rate"),
    Column("Failed", "failed", "count", 65),
    Column("Step", "step", "count", 60),
    Column("Task", "task", width=105),
    Column("Prompt", "prompt", width=215),
]


def address(search: Search, split: str | None = None) -> str:
    """The Rollouts page, with these filters."""
    values = search._asdict() | {"text": search.text or None, "in_transcripts": 1 if search.in_transcripts else None}
    named = {_NAMES_IN_THE_ADDRESS.get(name, name): value for name, value in values.items()}
    return url.address("rollouts", split=split, **named)


def show(
    view: View,
    search: Search,
    name: str = "rollouts",
    size: int = 10,
    if_none: str = "No rollout matches.",
    *,
    keeps_filters: bool = False,
) -> None:
    """A table of rollouts. With `keeps_filters`, a row's address has this page's values too, for the way back."""

    def opens(row: SearchHit) -> str:
        return url.nearby(rollout=row["id"]) if keeps_filters else url.address("rollouts", rollout=row["id"])

    total = view.ask(count_matches, search)
    if not total:
        return html.notice(if_none)
    tables.paged(partial(view.ask, search_rollouts, search), total, _COLUMNS, name, opens=opens, size=size)
