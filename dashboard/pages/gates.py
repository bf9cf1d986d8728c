"""The page of what the gate kept, dropped and distilled."""

from collections import Counter
from collections.abc import Collection

import streamlit as st

from ...ledger.audit.why import why
from ...ledger.reports import gates
from ...ledger.reports.figures import percent
from ...ledger.reports.gates import DISTILLED, DROPPED, KEPT, CauseCount, GateFilter, GateRow
from ...ledger.reports.searching import Search
from .. import charts, explaining, html, rollout_list, tables, url
from ..tables import Column
from ..view import View

_DROP_COLOURS = (charts.ORANGE, charts.PINK, charts.RED)
_OTHER_CAUSES = f"{DROPPED}: other causes"
_MOST_CAUSES_OFFERED = 200


def _series(result: str, cause: str | None, named: Collection[str]) -> str:
    """What the tiles and the chart count a group under."""
    if result != DROPPED:
        return result
    return f"{DROPPED}: {cause}" if cause in named else _OTHER_CAUSES


def _totals(view: View, causes: list[CauseCount]) -> None:
    named = [row["cause"] for row in causes if row["result"] == DROPPED][: len(_DROP_COLOURS)]
    colours = {KEPT: charts.SKY, DISTILLED: charts.DEEP_BLUE}
    colours |= {_series(DROPPED, cause, named): colour for cause, colour in zip(named, _DROP_COLOURS, strict=False)}
    colours[_OTHER_CAUSES] = charts.GREY
    points = []
    totals: Counter[str] = Counter()
    for row in view.ask(gates.step_counts, named):
        series = _series(row["result"], row["cause"], named)
        points.append({"step": row["step"], "series": series, "value": row["groups"]})
        totals[series] += row["groups"]
    groups = totals.total()
    shares = {name: html.Noted(totals[name], percent(totals[name], groups)) for name in colours if totals[name]}
    html.tiles({"Groups": groups} | {name[0].upper() + name[1:]: tile for name, tile in shares.items()})
    compared = sum(row["gaps"] for row in causes)
    cells = st.columns(2 if compared else 1, gap="large")
    with cells[0]:
        html.title("Kept and dropped", "What became of each step's groups.")
        charts.shares_by_step(points, "Groups", colours, view.step, share=False)
    if compared:
        with cells[1]:
            _gaps(view, compared)


def _gaps(view: View, compared: int) -> None:
    rows = view.ask(gates.reward_gaps)
    if not rows:
        return
    which = "" if len(rows) == compared else f", for {len(rows):,} of {compared:,} groups"
    html.title("Reward gaps", f"Guided less plain{which}. The dashed line is the threshold.")
    points = []
    for row in rows:
        series = "distilled" if row["weight"] else "not distilled"
        points.append({"step": row["step"], "group": row["group"], "value": row["gap"], "series": series})
    by_step = {row["step"]: row["threshold"] for row in rows}
    thresholds = [{"start": step - 1, "step": step, "value": value} for step, value in by_step.items()]
    y = charts.amount("value", "Gap in mean reward")
    ends = [{"step": thresholds[0]["start"], "value": thresholds[0]["value"]}, *thresholds]
    mark = {"type": "line", "strokeDash": [6, 4], "color": charts.INK, "interpolate": "step-before"}
    line = charts.layer(ends, mark, x=charts.step_axis(view.step), y=y)
    charts.dots(points, y, {"distilled": charts.DEEP_BLUE, "not distilled": charts.SKY}, view.step, line)


def _causes(causes: list[CauseCount]) -> None:
    html.title("Why")
    columns: list[Column[CauseCount]] = [
        Column("Result", "result", "badge", 150),
        Column("Cause", "cause", width=600),
        Column("Groups", "groups", "count"),
    ]

    def its_groups(row: CauseCount) -> str:
        return url.address("gates", only="groups", result=row["result"], cause=row["cause"])

    tables.show(causes, columns, "causes", opens=its_groups, size=10)


def _filter(causes: list[CauseCount]) -> GateFilter:
    cells = st.columns(3)
    with cells[0]:
        result = url.choice("Result", "result", sorted({row["result"] for row in causes}), "Any", ["cause", "skip"])
    own = dict.fromkeys(row["cause"] for row in causes if result in (None, row["result"]))
    offered = [cause for n, cause in enumerate(own) if n < _MOST_CAUSES_OFFERED or cause == url.get("cause")]
    with cells[1]:
        cause = url.choice("Cause", "cause", offered, "Any", ["skip"])
    with cells[2]:
        return GateFilter(result, cause, url.text("Find", "find", "A task or a group", ["skip"]))


def _groups(view: View, causes: list[CauseCount]) -> None:
    html.title("Groups")
    wanted = _filter(causes)
    total = view.ask(gates.count_groups, wanted)
    if not total:
        return html.notice("No group passes these filters.")
    columns: list[Column[GateRow]] = [
        Column("Group", "group", width=100),
        Column("Step", "step", "count", 65),
        Column("Task", "task"),
        Column("Result", "result", "badge", 150),
        Column("Cause", "cause", width=260),
    ]
    if any(row["gaps"] for row in causes):
        columns.append(Column("Gap", "gap", "number", 80))
    if any(row["result"] == DISTILLED for row in causes):
        columns.append(Column("Weight", "weight", "number", 80))
    tables.paged(
        lambda page: view.ask(gates.groups_page, wanted, page),
        total,
        columns,
        opens=lambda row: url.address("gates", group=row["group"]),
    )


def _one(view: View, group: str) -> None:
    html.links(html.link("← All gates", url.address("gates")))
    explained = view.ask(why, group, "gate")
    explaining.explanation(explained)
    ids = view.ask(gates.rollouts_of_group, group)
    if ids:
        html.title("Its rollouts")
        rollout_list.show(view, Search(ids=ids))
    explaining.decisions(explained)


def show(view: View) -> None:
    group = url.get("group")
    if group:
        return _one(view, group)
    causes = view.ask(gates.cause_counts)
    if not causes:
        is_driven = view.run_row["driven"]
        cause = "its recipe has no gate, or has not reached one" if is_driven else "no recipe of ours drove it"
        return html.notice(f"No gate has decided anything in this run: {cause}.")
    if url.get("only") == "groups":
        html.links(html.link("← All gates", url.address("gates")))
    else:
        _totals(view, causes)
        _causes(causes)
    _groups(view, causes)
