"""The page of the pool's rubrics, and of one rubric's pass rate, decisions and failures."""

from typing import get_args

import streamlit as st

from ...ledger import Explanation
from ...ledger.audit.why import why
from ...ledger.reports.figures import consecutive, interval_text, rate_of, wilson_interval
from ...ledger.reports.lifetimes import pool_changes
from ...ledger.reports.names import rubric_ids
from ...ledger.reports.rubrics import RubricRow, pass_rates, rubrics
from ...ledger.reports.searching import Search, count_matches, search_rollouts
from ...ledger.reports.skills import shown_steps
from ...ledger.rules.pairs import skill_id
from ...schemas.values import Split
from .. import charts, explaining, html, timeline, url
from ..html import Columns
from ..transcript import rollout_table
from ..view import View

_FAILURES_SHOWN = 6
_RATE = "pass rate"
_INTERVAL = "95% interval"
_SHOWN = "skill shown"


def _pool(view: View) -> None:
    if not view.ask(rubric_ids):
        return html.notice("This run has no rubric in its pool, and no verdict, so far. rubricdb rubric add adds one.")
    cells = st.columns([2, 1, 1])
    with cells[0]:
        wanted = url.text("Find", "find", "Part of an id or a criterion", ["skip", "lives"]).casefold()
    with cells[1]:
        status = url.choice("Status", "status", ["active", "retired"], "Any", ["skip", "lives"])
    with cells[2]:
        split = url.choice("Pass rates of", "split", get_args(Split), "The main split", ["skip", "lives"])
    newest = [row for row in view.ask(rubrics, split=split) if not row["superseded"]]
    rows = [
        row
        for row in newest
        if status in (None, row["status"]) and wanted in f"{row['id']} {row['criterion'] or ''}".casefold()
    ]
    if not rows:
        return html.notice("No rubric matches.")
    points = view.ask(pool_changes)
    order = {id_: number for number, id_ in enumerate(dict.fromkeys(point["rubric"] for point in points))}
    rows.sort(key=lambda row: (row["task"] is not None, order.get(row["id"], len(order))))
    lived = [row["id"] for row in rows if row["id"] in order]
    skip = html.skipped("lives")
    if view.step < 2:
        lived = []
        html.faint("With only one step so far, there is no timeline to draw.")
    ids = lived[skip : skip + timeline.MOST_RUBRICS]
    if ids:
        html.title("Lives")
        timeline.timeline(points, ids, view.step)
    html.pager(skip + timeline.MOST_RUBRICS < len(lived), len(lived), "lives", timeline.MOST_RUBRICS)
    html.title("Pass rates", "Over all steps so far, for each rubric's newest version.")
    columns: Columns[RubricRow] = {
        "Rubric": lambda row: html.to_rubric(row["id"]),
        "Status": lambda row: html.badge(row["status"]),
        "Passed": lambda row: rate_of(row["passed"], row["passed"] + row["failed"]),
        "95% interval": lambda row: interval_text(row["interval"]),
        "Criterion": "criterion",
    }
    html.paged_table(rows, columns)


def _thresholds(explained: Explanation, last_step: int) -> list[charts.Point]:
    """The thresholds' lines. Each holds for the windows that were reviewed under it, and the latest until now."""
    reviews = [one for one in explained.decisions if one.first_step and "retire_at" in one.evidence]
    ends = [one.step for one in reviews[:-1]] + [last_step]
    return [
        {"start": (one.first_step or 1) - 1, "end": end, "rate": one.evidence[f"{name}_at"], "name": name}
        for one, end in zip(reviews, ends, strict=False)
        for name in ("retire", "activate")
        if f"{name}_at" in one.evidence
    ]


def _pass_rate_chart(view: View, explained: Explanation) -> None:
    rates = []
    for row in view.ask(pass_rates, explained.id).to_pylist():
        interval = wilson_interval(row["passed"], row["passed"] + row["failed"])
        if interval:
            about = {name: row[name] for name in ("step", "version", "passed", "failed")}
            rates.append(about | {"rate": row["pass_rate"], "low": interval[0], "high": interval[1]})
    if not rates:
        return html.notice("No verdict on it has been a pass or a fail so far.")
    shown = consecutive(view.ask(shown_steps, skill_id(explained.id)))
    periods = [{"start": first - 1, "end": last, "series": _SHOWN} for first, last in shown]
    thresholds = _thresholds(explained, view.step)
    named = {_RATE: charts.INK, _INTERVAL: charts.SKY} | ({_SHOWN: charts.ORANGE} if periods else {})
    labels = [row | {"label": f"{row['name']} at {100 * row['rate']:g}%"} for row in thresholds[-2:]]
    colour = charts.colours("series", named)
    y = charts.amount("rate", "Pass rate", share=True, whole_range=True)
    x = charts.step_axis(view.step)
    from_start = {"x": charts.step_axis(view.step, "start"), "x2": {"field": "end"}}
    marks = [
        {"step": min(one.step, view.step), "action": one.action, "told": one.summary()}
        | {"rate": (one.passed or 0) / one.applicable if one.applicable else 0}
        for one in explained.decisions
        if not one.overridden
    ]
    is_few = len(rates) < 3
    band = {"type": "rule", "strokeWidth": 6, "opacity": 0.5} if is_few else {"type": "area", "opacity": 0.3}
    by_version = {"x": x, "color": colour, "detail": {"field": "version"}}
    intervals = [row | {"series": _INTERVAL} for row in rates]
    line = [row | {"series": _RATE} for row in rates]
    text = {"type": "text", "align": "left", "dx": 4, "dy": -7, "color": charts.INK}
    tooltip = charts.tips("step", "version", "passed", "failed")
    charts.draw(
        charts.layer(periods, {"type": "rect", "opacity": 0.18}, **from_start, color=colour),
        charts.layer(intervals, band, y=y | {"field": "low"}, y2={"field": "high"}, **by_version),
        charts.layer(thresholds, {"type": "rule", "strokeDash": [6, 4], "color": charts.GREY}, **from_start, y=y),
        charts.layer(labels, text, x={"value": 0}, y=y, text={"field": "label"}),
        charts.layer(line, {"type": "line", "strokeWidth": 1.5, "point": is_few}, y=y, tooltip=tooltip, **by_version),
        timeline.decision_marks(marks, charts.RED, x=x, y=y, tooltip=charts.tips("step", "action", "told")),
        height=300,
    )


def _one(view: View, id_: str) -> None:
    html.links(html.link("← All rubrics", url.address("rubrics")))
    explained = view.ask(why, id_, "rubric")
    html.title(html.joined([id_, " ", html.badge(explained.status)]), explained.text or "")
    explaining.explanation(explained)
    html.title("Pass rate by step", "A review is marked at its window's rate, and any other decision at the bottom.")
    _pass_rate_chart(view, explained)
    on_version = f", on version {explained.version}" if explained.version > 1 else ""
    html.title("Failing rollouts", f"The newest first{on_version}.")
    failing = view.ask(search_rollouts, Search(id_, "fail"), _FAILURES_SHOWN)
    if failing:
        rollout_table(failing)
        fails = view.ask(count_matches, Search(id_, "fail"))
        html.links(
            html.faint_count(len(failing), fails),
            html.link("All that fail it", url.address("rollouts", rubric=id_, outcome="fail", split=view.split)),
        )
    else:
        html.notice("No verdict that counts has failed it.")
    if explained.decisions:
        html.title("Decisions")
        explaining.decisions(explained)
    explaining.revisions(explained)
    html.links(html.link("Label, retire or revise it", url.address("review", rubric=id_, step=None)))


def show(view: View) -> None:
    id_ = url.get("rubric")
    if id_:
        _one(view.where_judged(id_), id_)
    else:
        _pool(view)
