"""The page that reruns the lifecycle with other thresholds."""

import re
from typing import Any

import streamlit as st

from ...ledger.audit.results import WhatIf, WhatIfRow
from ...ledger.audit.what_if import chosen_lifecycle, what_if
from ...ledger.reports.figures import rate_of
from ...ledger.reports.lifetimes import PoolChange, pool_changes, with_other_reviews
from .. import html, timeline, url
from ..html import Columns
from ..view import View

_MOST_RUBRICS = 40


def _arise_sliders(own: dict[str, Any], last_step: int) -> dict[str, Any]:
    sliders = {  # The label, the lowest and the highest value, and the step.
        "activate_at": ("Show the skill at or below", 0.0, 1.0, 0.01),
        "retire_at": ("Retire at or above", 0.0, 1.0, 0.01),
        "every": ("Steps in a window", 1, max(min(last_step, 100), own["every"], 2), 1),
        "min_applicable": ("Fewest verdicts to decide on", 1, max(200, own["min_applicable"]), 1),
    }
    chosen = {}
    for cell, (name, (label, low, high, step)) in zip(st.columns(4, gap="medium"), sliders.items(), strict=True):
        with cell:
            chosen[name] = url.slider(label, name, type(step)(own[name]), low, high, step)
    with st.container(horizontal=True, gap="large"):
        for name, label in (("lower_bound", "the interval's lower end"), ("unguided", "unguided rollouts only")):
            chosen[f"retire_on_{name}"] = url.switch(f"Retire on {label}", name, own[f"retire_on_{name}"])
    return chosen


def _changes(view: View) -> dict[str, Any] | None:
    """The settings that were moved, and no others, since a run's may have changed on its way. None if invalid."""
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


def _headline(result: WhatIf) -> str:
    if step := result["diverges_at_step"]:
        return (
            f"The first difference is at step {step:,}. What follows it is an estimate: the policy would have learnt "
            "otherwise, and a rubric that had retired was no longer judged."
        )
    notes = (re.sub(r"Try --set lifecycle\.every=\d+", "Try fewer steps in a window", note) for note in result["notes"])
    return " ".join(notes) or "No action differs from the run's."


def _why(row: WhatIfRow) -> str:
    cause = row["cause"] or "it would not be in the pool"
    return f"{cause} (estimate)" if row["estimate"] else cause


def show(view: View) -> None:
    recorded = view.ask(pool_changes)
    if not recorded:
        return html.notice("There is nothing to decide on: this run has no rubrics so far.")
    changes = _changes(view)
    if changes is None:
        return html.problem("The rate at which a skill is shown must be below the rate at which a rubric retires.")
    result = view.ask(what_if, changes, None)
    html.notice(_headline(result))
    if not result["decisions"]:
        return
    differing, decided = ({row["rubric"] for row in result[name]} for name in ("differences", "decisions"))
    every = [id_ for id_ in dict.fromkeys(row["rubric"] for row in recorded) if id_ in decided]
    shown = set(sorted(every, key=lambda id_: id_ not in differing)[:_MOST_RUBRICS])
    ids = [id_ for id_ in every if id_ in shown]
    reviews = [
        PoolChange(step=row["step"], rubric=row["rubric"], action=row["action"] or "keep", actor=None)
        for row in result["decisions"]
    ]
    would_be = with_other_reviews(recorded, reviews)
    if len(ids) < len(every):
        html.faint(f"{len(ids)} of {len(every):,} rubrics are drawn, first those that differ. what-if --json has all.")
    sides = (("Recorded", recorded, None), ("Would be", would_be, result["diverges_at_step"]))
    for cell, (title, points, unsure) in zip(st.columns(2, gap="large"), sides, strict=True):
        with cell:
            retired = sum(row["action"] == "retire" for row in points)
            html.title(title, f"Retirements: {retired:,}." + (" The grey part is an estimate." if unsure else ""))
            timeline.timeline(points, ids, view.step, unsure)
    rows = result["differences"]
    if not result["recorded_decisions"]:
        rows = [row for row in result["decisions"] if row["action"] != "keep"]
    if rows:
        html.title("Decisions that would differ")
        columns: Columns[WhatIfRow] = {
            "Step": "step",
            "Rubric": lambda row: html.to_rubric(row["rubric"]),
            "Was": lambda row: row["recorded"] and html.badge(row["recorded"]),
            "Would be": lambda row: row["action"] and html.badge(row["action"]),
            "Passed": lambda row: rate_of(row["passed"], row["applicable"]),
            "Why": _why,
        }
        html.paged_table(rows, columns)
