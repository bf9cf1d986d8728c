"""The page of what the gate kept, dropped and distilled."""

import math
from collections import Counter

import streamlit as st

from ...ledger.audit.why import why
from ...ledger.reports.history import GateRow, gates
from .. import charts, explaining, html, tables, url
from ..tables import Column
from ..view import View

_RESULTS = {"kept": charts.SKY, "kept and distilled": charts.DEEP_BLUE, "dropped": charts.ORANGE}
_MOST_GAPS = 2000


def _gaps(view: View, rows: list[GateRow]) -> None:
    compared = [row for row in rows if row["gap"] is not None and row["threshold"] is not None]
    stride = math.ceil(len(compared) / _MOST_GAPS)
    which = "each group" if stride < 2 else f"one in {stride} of the {len(compared):,} groups listed below"
    html.title("Reward gaps", f"Guided less plain, for {which}. The dashed line is the threshold.")
    if not compared:
        return html.notice("This gate has compared no guided rollouts with plain ones. The gate reward-gap does.")
    points = []
    for row in compared[::stride]:
        series = "distilled" if row["weight"] else "not distilled"
        points.append({"step": row["step"], "group": row["group"], "value": row["gap"], "series": series})
    by_step = {row["step"]: row["threshold"] for row in compared}
    thresholds = [{"start": step - 1, "step": step, "value": value} for step, value in by_step.items()]
    y = charts.amount("value", "Gap in mean reward")
    ends = [{"step": thresholds[0]["start"], "value": thresholds[0]["value"]}, *thresholds]
    mark = {"type": "line", "strokeDash": [6, 4], "color": charts.INK, "interpolate": "step-before"}
    line = charts.layer(ends, mark, x=charts.step_axis(view.step), y=y)
    charts.dots(points, y, {"distilled": charts.BLUE, "not distilled": charts.ORANGE}, view.step, line)


def _one(view: View, group: str) -> None:
    html.links(
        html.link("← All gates", url.address("gates")),
        html.link("Its rollouts", url.address("rollouts", rollout=f"{group}-0")),
    )
    explained = view.ask(why, group, "gate")
    explaining.explanation(explained)
    explaining.decisions(explained)


def show(view: View) -> None:
    if group := url.get("group"):
        return _one(view, group)
    rows = view.ask(gates)
    if not rows:
        cause = (
            "its recipe has no gate, or has not reached one" if view.run_row["driven"] else "no recipe of ours drove it"
        )
        return html.notice(f"No gate has decided anything in this run: {cause}.")
    totals = Counter(row["result"] for row in rows)
    html.tiles({"Groups": len(rows)} | {result.capitalize(): totals[result] for result in _RESULTS})
    left, right = st.columns(2, gap="large")
    with left:
        html.title("Kept and dropped", "What became of each step's groups.")
        counts = Counter((row["step"], row["result"]) for row in rows)
        stacked = [{"step": step, "series": result, "value": count} for (step, result), count in counts.items()]
        charts.shares_by_step(stacked, "Groups", _RESULTS, view.step, share=False)
    with right:
        _gaps(view, rows)
    html.title("Why")
    causes = Counter((row["result"], row["cause"]) for row in rows).most_common()
    summary = [{"result": result, "cause": cause, "groups": count} for (result, cause), count in causes]
    html.paged_table(
        summary, {"Result": lambda row: html.badge(row["result"]), "Cause": "cause", "Groups": "groups"}, "causes"
    )
    html.title("Groups", "The newest first.")
    with st.columns(3)[0]:
        result = url.choice("Result", "result", list(totals), "Any", ["skip"])
    columns: list[Column[GateRow]] = [
        Column("Group", "group", width=100),
        Column("Step", "step", "count"),
        Column("Task", "task"),
        Column("Result", "result", "badge", 150),
        Column("Cause", "cause", width=240),
    ]
    if any(row["weight"] or row["gap"] for row in rows):
        columns += [Column("Gap", "gap", "number", 80), Column("Weight", "weight", "number", 80)]
    matching = [row for row in reversed(rows) if result in (None, row["result"])]
    tables.show(matching, columns, opens=lambda row: url.address("gates", group=row["group"]))
