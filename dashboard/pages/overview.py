"""The page of a run's training curves, its latest decisions and its warnings."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import streamlit as st

from ...ledger.audit.results import LEFT_OUT, AuditWarning
from ...ledger.reports.curves import curves, held_out
from ...ledger.reports.lifetimes import PoolChange, pool_changes, pool_sizes
from .. import charts, html, url
from ..html import Columns
from ..view import View
from .warnings import audit_of

_ABANDONED = "abandoned branch"
_DECISIONS_SHOWN = 8
_COLOURS = ((charts.BLUE, charts.ORANGE, charts.SKY), (charts.PINK, charts.GREEN, charts.RED))  # For each run.
Series = tuple[str, str, Sequence[Mapping[str, Any]]]  # A label, the field that holds its values, and its rows.


def _draw(by_run: Mapping[str, Sequence[Series]], y: charts.Spec, last_step: int, *, stairs: bool) -> bool:
    """Draws each run's series, the second run's dashed. Returns whether there was anything to draw."""
    points = []
    named = {}
    for number, (run, series) in enumerate(by_run.items()):
        for colour, (label, field, rows) in zip(_COLOURS[number], series, strict=False):
            name = label
            if len(by_run) > 1:
                name = run if len(series) == 1 else f"{run}: {label}"
            named[name] = colour
            for row in (row for row in rows if row[field] is not None):
                point = {"step": row["step"], "value": row[field], "series": name, "line": name}
                if row.get("abandoned"):
                    point |= {"series": _ABANDONED, "line": f"{name} {row['branch']}"}
                points.append(point | {"dashed": True} if number else point)
    if any(point["series"] == _ABANDONED for point in points):
        named[_ABANDONED] = charts.GREY
    if points:
        charts.lines(points, y, named, last_step, stairs=stairs)
    return bool(points)


def _latest(values: Iterable[float | None]) -> float | None:
    return next((value for value in reversed(list(values)) if value is not None), None)


def _rewards(view: View) -> list[Series]:
    """The reward that was trained on has a line of its own where it differs from the first."""
    steps = view.ask(curves)
    evaluations = [{"step": step, "reward": reward} for step, reward in view.ask(held_out).items()]
    series: list[Series] = [("training", "reward", steps), ("held-out", "reward", evaluations)]
    pairs = ((row["reward"], row["trained_reward"]) for row in steps)
    if any(trained is not None and (own is None or not math.isclose(own, trained)) for own, trained in pairs):
        series.append(("trained on", "trained_reward", steps))
    return series


def _pool(view: View) -> list[Series]:
    sizes = pool_sizes(view.ask(pool_changes), view.step)
    series: list[Series] = [("rubrics", "rubrics", sizes), ("active skills", "skills", sizes)]
    return series if any(row["rubrics"] for row in sizes) else []


def _metrics(**labels: str) -> Callable[[View], list[Series]]:
    return lambda view: [(label, field, view.ask(curves)) for field, label in labels.items()]


# For each chart's title: its series, its axis, and what to say where it is empty.
_CHARTS = {
    "Reward": (_rewards, charts.amount("value", "Mean reward"), "No rollout has a reward."),
    "Pool": (_pool, charts.amount("value", "In the pool", count=True), "This run has no rubrics so far."),
    "Groups with no signal": (
        _metrics(no_signal="groups"),
        charts.amount("value", "Share of groups", share=True, whole_range=True),
        "No task has two rollouts with a reward in one step.",
    ),
    "Judge errors": (
        _metrics(judge_errors="errors"),
        charts.amount("value", "Share of verdicts", share=True),
        "Nothing has been judged so far.",
    ),
    "Loss": (
        _metrics(loss="loss"),
        charts.amount("value", "Loss"),
        "No loss was recorded: only a real trainer has one.",
    ),
    "Tokens": (
        _metrics(generated_tokens="generated", judge_tokens="judge and reflector"),
        charts.amount("value", "Tokens in a step", count=True),
        "No tokens were counted.",
    ),
}


def _charts(views: Sequence[View]) -> None:
    last_step = max(view.step for view in views)
    cells = [cell for _ in range(3) for cell in st.columns(2, gap="large")]
    for cell, (title, (series, y, why_empty)) in zip(cells, _CHARTS.items(), strict=True):
        with cell:
            html.title(title)
            if not _draw({view.name: series(view) for view in views}, y, last_step, stairs=series is _pool):
                html.notice(why_empty)


def _decisions(view: View) -> None:
    changes = [row for row in view.ask(pool_changes) if row["actor"] and row["action"] != "add"]
    html.title("Latest changes to the pool")
    if not changes:
        return html.notice("No rubric has been retired or revised, and no skill shown.")
    columns: Columns[PoolChange] = {
        "Step": "step",
        "Decision": lambda row: html.badge(row["action"]),
        "Rubric": lambda row: html.to_rubric(row["rubric"]),
        "By": "actor",
    }
    html.table(changes[: -_DECISIONS_SHOWN - 1 : -1], columns)
    if len(changes) > _DECISIONS_SHOWN:
        html.links(html.faint_count(_DECISIONS_SHOWN, len(changes)), html.link("All decisions", url.address("history")))


def _subject(warning: AuditWarning) -> str:
    is_a_rubric = warning["kind"] != LEFT_OUT and not warning["kind"].startswith("judge")
    return html.to_rubric(warning["subject"]) if is_a_rubric else warning["subject"]


def _warnings(view: View) -> None:
    audit = audit_of(view)
    html.title(
        "Warnings", f"As of step {audit.step:,}." if audit and audit.step != view.step and not audit.error else ""
    )
    if audit is None or audit.error:
        return html.problem(f"The audit failed: {audit.error}") if audit else html.notice("The audit is running…")
    if not audit.warnings:
        return html.notice("The audit found nothing to warn of.")
    columns: Columns[AuditWarning] = {
        "Kind": lambda row: html.badge(row["kind"]),
        "About": _subject,
        "Warning": "message",
    }
    html.paged_table(audit.warnings, columns)


def show(view: View) -> None:
    steps = view.ask(curves)
    if not steps:
        return html.notice("This run has no rollouts yet. They show here as they come.")
    current = [row for row in steps if not row["abandoned"]]
    trained_on = _latest(row["trained_reward"] for row in current)
    html.tiles(
        {
            "Step": view.step,
            "Reward": _latest(row["reward"] for row in current),
            **({} if trained_on is None else {"Trained on": trained_on}),
            "Held-out": _latest(view.ask(held_out).values()),
            "Rubrics in the pool": pool_sizes(view.ask(pool_changes), view.step)[-1]["rubrics"],
            "Rollouts": sum(row["rollouts"] for row in current),
        }
    )
    other = None
    others = [name for name in view.runs if name != view.name]
    if others:
        with st.columns(3)[0]:
            other = url.choice("Lay another run over it", "versus", others, "None")
    _charts([view, view.of_another_run(other)] if other else [view])
    _decisions(view)
    _warnings(view)
