import re
from typing import Any

import streamlit as st

from ...ledger.audit.what_if import chosen_lifecycle, what_if
from ...ledger.reports.lifetimes import turning_points, with_other_reviews
from ...ledger.reports.runs import Row
from .. import html, timeline, url
from ..view import View

_MOST_RUBRICS = 40


def _arise_sliders(own: Row, last_step: int) -> dict[str, Any]:
    cells, chosen = st.columns(4, gap="medium"), {}
    with cells[0]:
        chosen["activate_at"] = url.slider(
            "Show the skill at or below", "activate_at", float(own["activate_at"]), 0.0, 1.0, 0.01
        )
    with cells[1]:
        chosen["retire_at"] = url.slider("Retire at or above", "retire_at", float(own["retire_at"]), 0.0, 1.0, 0.01)
    with cells[2]:
        chosen["every"] = url.slider(
            "Steps in a window", "every", own["every"], 1, max(min(last_step, 100), own["every"], 2), 1
        )
    with cells[3]:
        fewest = own["min_applicable"]
        chosen["min_applicable"] = url.slider(
            "Fewest verdicts to decide on", "min_applicable", fewest, 1, max(200, fewest), 1
        )
    with st.container(horizontal=True, gap="large"):
        for name, label in (("lower_bound", "the interval's lower end"), ("unguided", "unguided rollouts only")):
            chosen[f"retire_on_{name}"] = url.switch(f"Retire on {label}", name, own[f"retire_on_{name}"])
    return chosen


def _changes(view: View) -> dict[str, Any] | None:
    """Only what was moved, so that a run whose settings changed on its way is otherwise left as it was."""
    lifecycle = view.ask(chosen_lifecycle)
    own = lifecycle.model_dump()
    chosen = {}
    if lifecycle.reviews_pass_rates:
        chosen = _arise_sliders(own, view.step)
        if chosen["activate_at"] >= chosen["retire_at"]:
            return None
    elif "keep" in type(lifecycle).model_fields:
        with st.columns(3)[0]:
            chosen["keep"] = url.slider("Rubrics that a task keeps", "keep", own["keep"], 0, max(20, own["keep"]), 1)
    else:
        html.faint("This lifecycle has no thresholds. It is run again on today's verdicts.")
    return {f"lifecycle.{name}": value for name, value in chosen.items() if value != own[name]}


def _headline(result: Row) -> str:
    if step := result["diverges_at_step"]:
        return (
            f"The first difference is at step {step:,}. What follows it is an estimate: the policy would have learnt "
            "otherwise, and a rubric that had retired was no longer judged."
        )
    notes = (re.sub(r"Try --set lifecycle\.every=\d+", "Try fewer steps in a window", note) for note in result["notes"])
    return " ".join(notes) or "No action differs from the run's."


def show(view: View) -> None:
    if not (recorded := view.ask(turning_points)):
        return html.nothing("There is nothing to decide on: this run has no rubrics so far.")
    if (changes := _changes(view)) is None:
        return html.problem("The rate at which a skill is shown must be below the rate at which a rubric retires.")
    result = view.ask(what_if, changes, None)
    html.nothing(_headline(result))
    if not result["decisions"]:
        return
    differing, decided = ({row["rubric"] for row in result[name]} for name in ("differences", "decisions"))
    every = [id_ for id_ in dict.fromkeys(row["rubric"] for row in recorded) if id_ in decided]
    shown = set(sorted(every, key=lambda id_: id_ not in differing)[:_MOST_RUBRICS])
    ids, would_be = [id_ for id_ in every if id_ in shown], with_other_reviews(recorded, result["decisions"])
    some = f" {len(ids)} of {len(every):,} rubrics are drawn, first those that differ." * (len(ids) < len(every))
    sides = (("Recorded", recorded, None), ("Would be", would_be, result["diverges_at_step"]))
    for cell, (title, points, unsure) in zip(st.columns(2, gap="large"), sides, strict=True):
        with cell:
            retired = sum(row["action"] == "retire" for row in points)
            html.title(title, f"Retirements: {retired:,}." + (" The grey part is an estimate." if unsure else some))
            timeline.timeline(points, ids, view.step, unsure)
    rows = (
        result["differences"]
        if result["recorded_decisions"]
        else [r for r in result["decisions"] if r["action"] != "keep"]
    )
    if rows:
        html.title("Decisions that would differ")
        columns: html.Columns = {
            "Step": "step",
            "Rubric": lambda row: html.to_rubric(row["rubric"]),
            "Was": lambda row: row["recorded"] and html.badge(row["recorded"]),
            "Would be": lambda row: row["action"] and html.badge(row["action"]),
            "Passed": lambda row: html.percent(row["passed"], row["applicable"]),
            "Why": lambda row: (row["cause"] or "it would not be in the pool") + " (estimate)" * row["estimate"],
        }
        html.paged_table(rows, columns)
