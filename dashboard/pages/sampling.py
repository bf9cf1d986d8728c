"""The page of what the sampler favoured, and how it filled its batches."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, pairwise

import streamlit as st

from ...ledger.reports.sampling import StepPriority, coverage, picks, priorities_over_time
from .. import charts, html, url
from ..view import View

_MOST_ROWS = 20
_ROW_HEIGHT = 18


def _heat_map(rows: Sequence[StepPriority], field: str, title: str, last_step: int, starts: dict[int, int]) -> None:
    cells = defaultdict(float)
    totals = defaultdict(float)
    for row in rows:
        cells[row[field], row["step"]] += row["priority"]
        totals[row[field]] += row["priority"]
    names = sorted(totals, key=totals.__getitem__, reverse=True)[:_MOST_ROWS]
    some = f"The {len(names)} most favoured of {len(totals):,}. rubricdb priorities lists all."
    html.title(f"Priority by {title.lower()}", some if len(names) < len(totals) else "")
    values = [
        {"name": name, "start": starts[step], "step": step, "priority": v}
        for (name, step), v in cells.items()
        if name in names
    ]
    axis = {"labelLimit": 200, "labelOverlap": False, "labelFlush": False, "minExtent": 130, "maxExtent": 220}
    legend = {"title": "Share", "format": ".1~%", "gradientLength": 80}
    # A few cells hold everything at the start, and would leave the rest all one colour.
    ordered = sorted(row["priority"] for row in values)
    scale = {"scheme": "viridis", "domain": [0, ordered[len(ordered) * 97 // 100]], "clamp": True}
    charts.draw(
        charts.layer(
            values,
            {"type": "rect"},
            x=charts.step_axis(last_step, "start"),
            x2={"field": "step"},
            y={"field": "name", "type": "nominal", "title": title, "scale": {"domain": names}, "axis": axis},
            color={"field": "priority", "type": "quantitative", "scale": scale, "legend": legend},
            tooltip=charts.tips("name", "step", "priority"),
        ),
        height=max(_ROW_HEIGHT * len(names), 100),
    )


def _priorities(view: View) -> None:
    rows = view.ask(priorities_over_time)
    if not rows:
        html.title("Priorities")
        return html.notice(
            "There are none: they need ARISE's sampler, or an imported run, and verdicts on a rubric in the pool."
        )
    if not view.run_row["driven"]:
        html.notice(
            "No sampler of ours chose this run's tasks. These are what ARISE's would favour, given its verdicts."
        )
    steps = sorted({row["step"] for row in rows})
    stride = steps[1] - steps[0] if len(steps) > 1 else 1
    starts = {step: start for start, step in pairwise([max(0, steps[0] - stride), *steps])}
    if stride > 1:
        html.faint(f"One step in {stride:,} is drawn. rubricdb priorities --at-step gives any other.")
    _heat_map(rows, "capability", "Capability", view.step, starts)
    capabilities = sorted({row["capability"] for row in rows})
    with st.columns(3)[0]:
        capability = url.choice("Task types for the capability", "capability", capabilities, "All")
    chosen = [row for row in rows if capability in (None, row["capability"])]
    _heat_map(chosen, "task_type", "Task type", view.step, starts)


def show(view: View) -> None:
    _priorities(view)
    left, right = st.columns(2, gap="large")
    with left:
        html.title("Coverage", "Of tasks by the pool's rubrics. What is not covered is left to discovery.")
        names = {"coverage": "coverage", "discovery_rate": "chance of discovery"}
        rows = [
            {"step": row["step"], "value": row[f], "series": n} for row in view.ask(coverage) for f, n in names.items()
        ]
        if rows:
            y = charts.amount("value", "Share", share=True, whole_range=True)
            charts.lines(rows, y, dict(zip(names.values(), charts.PALETTE, strict=False)), view.step)
        else:
            html.notice("Only ARISE's sampler keeps track of coverage.")
    with right:
        html.title("How each batch was filled", "By the path that picked each task.")
        rows = [{"step": row["step"], "value": row["share"], "series": row["path"]} for row in view.ask(picks)]
        if rows:
            named = dict(zip(sorted({row["series"] for row in rows}), cycle(charts.PALETTE)))
            charts.shares_by_step(rows, "Share of the batch", named, view.step, share=True)
        else:
            html.notice("No sampler of ours has selected a batch in this run.")
