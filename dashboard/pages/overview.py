from collections.abc import Mapping, Sequence

import streamlit as st

from ...ledger.reports.curves import curves, held_out
from ...ledger.reports.lifetimes import pool_sizes, turning_points
from ...ledger.reports.runs import Row
from .. import charts, html, url
from ..view import View

_ABANDONED = "abandoned branch"
_DECISIONS_SHOWN = 8
_AUDIT_WAIT_S = 0.3
Series = tuple[str, str, Sequence[Row]]  # A label, the field that holds its values, and its rows.


def _chart(
    title: str,
    y: charts.Spec,
    why_empty: str,
    series: Mapping[str, Sequence[Series]],
    last_step: int,
    *,
    stairs: bool = False,
) -> None:
    """`series` is by run."""
    rows, named = [], {}
    for own, (run, drawn) in zip(
        ((charts.BLUE, charts.ORANGE), (charts.PINK, charts.GREEN)), series.items(), strict=False
    ):
        for colour, (label, field, values) in zip(own, drawn, strict=False):
            name = label if len(series) == 1 else run if len(drawn) == 1 else f"{run}: {label}"
            named[name] = colour
            for row in (row for row in values if row.get(field) is not None):
                place = (_ABANDONED, f"{name} {row['branch']}") if row.get("abandoned") else (name, name)
                point = {"step": row["step"], "value": row[field], "series": place[0], "line": place[1]}
                rows.append(point | ({"dashed": True} if run != next(iter(series)) else {}))
    html.title(title)
    if rows:
        charts.lines(
            rows,
            y,
            named | ({_ABANDONED: charts.GREY} if any(row["series"] == _ABANDONED for row in rows) else {}),
            last_step,
            stairs=stairs,
        )
    else:
        html.nothing(why_empty)


def _latest(rows: Sequence[Row], field: str) -> float | None:
    return next((row[field] for row in reversed(rows) if row.get(field) is not None and not row.get("abandoned")), None)


def _charts(views: Sequence[View]) -> None:
    last = max(view.step for view in views)

    def of_steps(**labels: str) -> dict[str, list[Series]]:
        return {view.name: [(label, field, view.ask(curves)) for field, label in labels.items()] for view in views}

    rewards = {
        view.name: [("training", "reward", view.ask(curves)), ("held-out", "held_out", view.ask(held_out))]
        for view in views
    }
    sizes = {view.name: pool_sizes(view.ask(turning_points), view.step) for view in views}
    pools = {
        run: [("rubrics", "rubrics", rows), ("active skills", "skills", rows)] * any(row["rubrics"] for row in rows)
        for run, rows in sizes.items()
    }
    cells = [cell for _ in range(3) for cell in st.columns(2, gap="large")]
    with cells[0]:
        _chart("Reward", charts.amount("value", "Mean reward"), "No rollout has a reward.", rewards, last)
    with cells[1]:
        _chart(
            "Pool",
            charts.amount("value", "In the pool", count=True),
            "This run has no rubrics so far.",
            pools,
            last,
            stairs=True,
        )
    with cells[2]:
        y = charts.amount("value", "Share of groups", share=True, whole_range=True)
        _chart(
            "Groups with no signal",
            y,
            "No task has two rollouts with a reward in one step.",
            of_steps(no_signal="groups"),
            last,
        )
    with cells[3]:
        y = charts.amount("value", "Share of verdicts", share=True)
        _chart("Judge errors", y, "Nothing has been judged so far.", of_steps(judge_errors="errors"), last)
    with cells[4]:
        _chart(
            "Loss",
            charts.amount("value", "Loss"),
            "No loss was recorded: only a real trainer has one.",
            of_steps(loss="loss"),
            last,
        )
    with cells[5]:
        tokens = of_steps(generated_tokens="generated", judge_tokens="judge and reflector")
        _chart(
            "Tokens", charts.amount("value", "Tokens in a step", count=True), "No tokens were counted.", tokens, last
        )


def _decisions(view: View) -> None:
    points = [row for row in view.ask(turning_points) if row["actor"] and row["action"] != "add"]
    html.title("Latest changes to the pool")
    if not points:
        return html.nothing("No rubric has been retired or revised, and no skill shown.")
    columns: html.Columns = {
        "Step": "step",
        "Decision": lambda row: html.badge(row["action"]),
        "Rubric": lambda row: html.to_rubric(row["rubric"]),
        "By": "actor",
    }
    html.table(points[: -_DECISIONS_SHOWN - 1 : -1], columns)


@st.fragment(run_every=2)
def _warnings(view: View) -> None:
    audit = view.source.audit(view.name, view.at_step, _AUDIT_WAIT_S)
    html.title(
        "Warnings", f"As of step {audit.step:,}." if audit and audit.step != view.step and not audit.error else ""
    )
    if audit is None or audit.error:
        return html.problem(f"The audit failed: {audit.error}") if audit else html.nothing("The audit is running…")
    if not audit.warnings:
        return html.nothing("The audit found nothing to warn of.")
    columns: html.Columns = {
        "Kind": lambda row: html.badge(row["kind"]),
        "About": lambda row: row["subject"] if row["kind"].startswith("judge") else html.to_rubric(row["subject"]),
        "Warning": "message",
    }
    html.paged_table(audit.warnings, columns)


def show(view: View) -> None:
    if not (steps := view.ask(curves)):
        return html.nothing("This run has no rollouts yet. They show here as they come.")
    html.tiles(
        {
            "Step": view.step,
            "Reward": _latest(steps, "reward"),
            "Held-out": _latest(view.ask(held_out), "held_out"),
            "Rubrics in the pool": pool_sizes(view.ask(turning_points), view.step)[-1]["rubrics"],
            "Rollouts": sum(row["rollouts"] for row in steps if not row["abandoned"]),
        }
    )
    other = None
    if others := [name for name in view.runs if name != view.name]:
        with st.columns(3)[0]:
            other = url.choice("Lay another run over it", "versus", others, "None")
    _charts([view, *([view.of_another_run(other)] if other else [])])
    _decisions(view)
    _warnings(view)
