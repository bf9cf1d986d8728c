"""The page of a run's rubrics, and of one rubric's pass rate, versions, failures and decisions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

import streamlit as st

from ...ledger.audit.why import why
from ...ledger.reports.lifetimes import pool_changes
from ...ledger.reports.names import commonest
from ...ledger.reports.rubric_list import ListedRubric, RubricSearch, count_rubrics, list_rubrics, rubric_by_version
from ...ledger.reports.searching import Search
from ...schemas.values import LARGEST_COUNT, Split
from .. import editing, explaining, html, pass_rate_chart, rollout_list, splits, tables, timeline, url
from ..tables import Column
from ..view import View

_RESETS = ["skip"]
_RESULTS: list[Column[ListedRubric]] = [
    Column("Failed", "failed", "count", 80),
    Column("Passed", "passed", "count", 80),
    Column("Pass rate", "pass_rate", "share", 135),
]


def _criterion(width: int) -> Column[ListedRubric]:
    return Column("Criterion", lambda row: row["criterion"] or row["id"], width=width)


def _lives(view: View, rows: Sequence[ListedRubric]) -> None:
    """A task's own rubric has no life to tell of: it is judged whenever its task is played."""
    shared = [row["id"] for row in rows if row["task"] is None]
    if not shared or view.step < 2:
        return
    changes = view.ask(pool_changes)
    joined = dict.fromkeys(change["rubric"] for change in changes if change["rubric"] in shared)
    if joined:
        html.title("Lives", "Of the rubrics above, in the order in which they joined the pool.")
        timeline.timeline(changes, list(joined), view.step)


def _pool(view: View) -> None:
    cells = st.columns([4, 2, 2, 2, 2], vertical_alignment="bottom")
    with cells[0]:
        text = url.text("Find", "find", "Part of a criterion or an id", _RESETS)
    with cells[1]:
        status = url.choice("Status", "status", ["active", "retired"], "Any", _RESETS)
    with cells[2]:
        task = url.any_name("Own to the task", "task", view.ask(commonest, "task"), _RESETS)
    with cells[3]:
        view = replace(view, split=url.choice("Split", "split", get_args(Split), "Main", _RESETS))
    with cells[4]:
        editing.add_rubric_button(view)
    search = RubricSearch(text, status, task)
    total = view.ask(count_rubrics, search)
    if not total:
        if_none = "No rubric matches." if any(search) else "This run has no rubric, and no verdict, so far."
        return splits.say_none(view, count_rubrics, search, "rubric", if_none)
    html.faint("Each rubric at its newest version, over all steps so far.")
    columns = [_criterion(400), *_RESULTS, Column("Status", "status", width=75), Column("Id", "id", width=150)]
    fetch = partial(view.ask, list_rubrics, search)
    shown = tables.paged(
        fetch, total, columns, opens=lambda row: url.nearby(rubric=row["id"]), order="-failed", lines=2
    )
    _lives(view, shown)


def _versions(view: View, id_: str, shown: int) -> None:
    rows = view.ask(rubric_by_version, id_)
    if len(rows) < 2:
        return
    html.title("Results by version", "Verdicts on two wordings are never pooled.")
    columns: list[Column[ListedRubric]] = [
        Column("Version", "version", "count", 75),
        Column("Shown", lambda row: "shown here" if row["version"] == shown else None, "badge", 110),
        _criterion(420),
        *_RESULTS,
    ]
    tables.show(rows, columns, "versions", opens=lambda row: url.nearby(version=row["version"]), size=10, lines=2)


def _one(view: View, id_: str) -> None:
    back, buttons = st.columns([1, 3], vertical_alignment="center")
    with back:
        html.links(html.link("← Rubrics", url.nearby(rubric=None, version=None)))
    version = url.number("version", 0, 0, LARGEST_COUNT) or None
    explained = view.ask(why, id_, "rubric", version)
    with buttons, st.container(horizontal=True, horizontal_alignment="right"):
        editing.rubric_buttons(view, id_)
    label = html.link("Label its verdicts", url.address("review", rubric=id_, step=None))
    about = html.joined([html.badge(explained.status), f" {id_} · version {explained.version} · ", label])
    html.title(html.box("text", html.shortened(explained.text or id_)), about)
    explaining.explanation(explained)
    _versions(view, id_, explained.version)
    html.title("Pass rate by step", "A review is marked at its window's rate, and any other decision at the bottom.")
    pass_rate_chart.draw(view, explained)
    failing = Search(id_, "fail", version=explained.version)
    filtered = html.link("Filter them", rollout_list.address(failing, view.split))
    html.title("Failing rollouts", html.joined([f"On version {explained.version}. ", filtered]))
    rollout_list.show(view, failing, if_none="No verdict that counts has failed it.")
    explaining.decisions(explained)
    explaining.revisions(explained)


def show(view: View) -> None:
    id_ = url.get("rubric")
    if id_:
        _one(view.where_judged(id_), id_)
    else:
        _pool(view)
