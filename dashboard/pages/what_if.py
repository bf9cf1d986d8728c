"""The page that makes a run's decisions again with other settings, of its lifecycle or of its gate."""

import re
from collections.abc import Sequence
from typing import Any

import streamlit as st

from ...ledger import Ledger
from ...ledger.audit.results import GateDifference, WhatIf, WhatIfRow
from ...ledger.audit.what_if.distilling import gate_what_if
from ...ledger.audit.what_if.lives import Lives, lives
from ...ledger.audit.what_if.offer import LifecycleOffer, Setting, gate_offer, is_quick, lifecycle_offer
from ...ledger.ledger import database_of
from ...ledger.log.base import Progress
from ...ledger.reports.figures import percent
from ...ledger.reports.scope import make_scope
from ...ledger.reports.settings import settings_of
from .. import charts, html, long_work, tables, timeline, url
from ..tables import Column
from ..view import View

_LABELS = {
    "activate_at": "Show the skill at or below",
    "retire_at": "Retire at or above",
    "every": "Steps in a window",
    "min_applicable": "Fewest verdicts to decide on",
    "reinstate_below": "Reinstate below",
    "retire_on_lower_bound": "Retire on the interval's lower end",
    "retire_on_unguided": "Retire on unguided rollouts only",
    "retires": "Retire at all",
    "keep": "Rubrics that a task keeps",
    "threshold": "Distil above a gap of",
    "shape": "How the gate opens",
    "softness": "Softness of the sigmoid",
    "weight": "Full weight",
    "warmup_steps": "Steps of warm-up",
    "decay_steps": "Steps of decay",
    "floor": "Share left after the decay",
}
_SLIDER_ENDS = {"every": 100, "min_applicable": 200, "keep": 20}  # Their models allow far more than is of use.
_IN_A_ROW = 4
_LONGEST_ID_IN_A_LINE = 36


def _input(setting: Setting, label: str, name: str, last_step: int) -> Any:
    """A widget for one setting, bound to `name` in the address."""
    own = setting.value
    if isinstance(own, bool):
        return url.switch(label, name, own)
    if setting.choices:
        return url.choice(label, name, setting.choices, f"{own}, as in the run") or own
    if (setting.low, setting.high) == (0, 1):
        return url.slider(label, name, float(own or 0), 0.0, 1.0, 0.01) or (None if own is None else 0.0)
    if setting.low is not None and name in _SLIDER_ENDS:
        end = min(_SLIDER_ENDS[name], last_step) if name == "every" else _SLIDER_ENDS[name]
        return url.slider(label, name, own, int(setting.low), max(end, own, 2), 1)
    number = type(own)
    low = number(-1e9 if setting.low is None else setting.low)
    value = url.number(name, own, low, number(1e9))
    style = {"step": 1} if number is int else {"step": 0.01, "format": "%g"}
    return st.number_input(label, low, **style, **url.bound(name, value, own))


def _changes(view: View, settings: Sequence[Setting], *, is_own: bool = False) -> dict[str, Any]:
    """The settings that were moved, and no others, since a run's may have changed on its way."""
    switches = [setting for setting in settings if isinstance(setting.value, bool)]
    others = [setting for setting in settings if setting not in switches]
    rows = range(0, len(others), _IN_A_ROW)
    cells = [cell for _ in rows for cell in st.columns(_IN_A_ROW, gap="medium")][: len(others)]
    if switches:
        cells += [st.container(horizontal=True, gap="large")] * len(switches)
    chosen = {}
    for cell, setting in zip(cells, others + switches, strict=True):
        if is_own:  # Its name comes from the ledger, and a label is read as Markdown.
            label = re.sub(r"[^A-Za-z0-9]+", " ", setting.name)
            name = f"own-{setting.name}"
        else:
            label = _LABELS[setting.name]
            name = setting.name.removeprefix("retire_on_")
        with cell:
            value = _input(setting, label, name, view.step)
        if value != setting.value:
            chosen[setting.name] = value
    return chosen


def _first_difference(step: int) -> str:
    return (
        f"The first difference is at step {step:,}. What follows it is an estimate: the policy would have learnt "
        "otherwise"
    )


def _headline(result: WhatIf) -> str:
    if result["diverges_at_step"]:
        return f"{_first_difference(result['diverges_at_step'])}, and a rubric that had retired was no longer judged."
    notes = (re.sub(r"Try --set lifecycle\.every=\d+", "Try fewer steps in a window", note) for note in result["notes"])
    return " ".join(notes) or "No action differs from the run's."


def _why(row: WhatIfRow) -> str:
    cause = row["cause"] or "it would not be in the pool"
    return f"{cause} (estimate)" if row["estimate"] else cause


def _pass_rate(row: WhatIfRow) -> float | None:
    return (row["passed"] or 0) / row["applicable"] if row["applicable"] else None


def _reviews(rows: list[WhatIfRow]) -> None:
    html.title("Decisions that would differ")
    cells = st.columns(3)
    with cells[0]:
        actions = sorted({row["action"] for row in rows if row["action"]})
        action = url.choice("Would be", "action", actions, "Any", ["skip"])
    with cells[1]:
        text = url.text("Find", "find", "A rubric", ["skip"]).lower()
    matching = [row for row in rows if action in (None, row["action"]) and text in row["rubric"].lower()]
    if not matching:
        return html.notice("No decision passes these filters.")
    was: list[Column[WhatIfRow]] = [Column("Was", "recorded", "badge", 85)] * any(row["recorded"] for row in rows)
    columns: list[Column[WhatIfRow]] = [
        Column("Step", "step", "count", 65),
        Column("Rubric", "rubric", width=215 if was else 300),
        *was,
        Column("Would be", "action", "badge", 95),
        Column("Pass rate", _pass_rate, "share"),
        Column("Verdicts", "applicable", "count", 85),
        Column("Why", _why, width=225),
    ]
    lines = 2 if any(len(row["rubric"]) > _LONGEST_ID_IN_A_LINE for row in rows) else 1
    tables.show(matching, columns, opens=lambda row: url.address("rubrics", rubric=row["rubric"]), lines=lines)


def _compared(view: View, both: Lives) -> None:
    html.notice(_headline(both.result))
    if both.drawn and view.step > 1:
        _timelines(view, both)
    if both.differences:
        _reviews(both.differences)


def _timelines(view: View, both: Lives) -> None:
    if len(both.drawn) < both.reviewed:
        html.faint(f"{len(both.drawn)} of {both.reviewed:,} rubrics are drawn, first those that differ.")
    sides = (("Recorded", both.recorded, None), ("Would be", both.would_be, both.result["diverges_at_step"]))
    for cell, (title, side, unsure) in zip(st.columns(2, gap="large"), sides, strict=True):
        with cell:
            html.title(title, f"Retirements: {side.retirements:,}." + (" The grey part is an estimate." * bool(unsure)))
            timeline.timeline(side.changes, both.drawn, view.step, unsure)


def _run_beside_the_page(view: View, changes: dict[str, Any]) -> None:
    def work(own: Ledger, _: Progress) -> Lives:
        with database_of(own).snapshot():
            return lives(make_scope(database_of(own), view.name, view.at_step), changes)

    about = view.at_step, changes
    done = long_work.finished(view, "what-if", about)
    is_asked = False
    if done is None and not changes:
        html.notice("This run is large, so its decisions are made again only when you move a setting, or ask.")
        is_asked = st.button("Run with these settings")
    elif done and done.head != view.source.head:
        is_asked = st.button("The ledger has grown. Run again")
    if is_asked or (done is None and changes):
        long_work.start(view, "what-if", work, about)
    elif done and done.error:
        html.problem(done.error)
    elif done:
        _compared(view, done.result)


def _lifecycle(view: View, offer: LifecycleOffer) -> None:
    if offer.is_the_runs:
        what = "The run's own settings" if offer.settings else "It has no setting to vary, and is run as it was"
        html.title(f"The lifecycle {offer.name}", f"{what}, on the verdicts that count today.")
    else:
        html.title(f"Under the lifecycle {offer.name}", "It is not this run's, and is tried on the run's verdicts.")
    chosen = _changes(view, offer.settings, is_own=offer.name == "own")
    values = {setting.name: setting.value for setting in offer.settings} | chosen
    if offer.name == "arise" and values["activate_at"] >= values["retire_at"]:
        return html.problem("The rate at which a skill is shown must be below the rate at which a rubric retires.")
    changes = {f"lifecycle.{name}": value for name, value in chosen.items()}
    if view.ask(is_quick, changes):
        _compared(view, view.ask(lives, changes))
    else:
        _run_beside_the_page(view, changes)


def _gate(view: View, name: str, settings: Sequence[Setting]) -> None:
    html.title(f"The gate {name}", "The run's own settings, on the rewards that the gate recorded.")
    result = view.ask(gate_what_if, _changes(view, settings))
    step = result["diverges_at_step"]
    html.notice(f"{_first_difference(step)}." if step else "No group's weight differs from the run's.")
    series = {"recorded": "recorded", "distilled": "would be"} if step else {"recorded": "recorded"}
    groups = sum(row["groups"] for row in result["steps"])
    tiles: dict[str, Any] = {"Groups": groups}
    for label, field in (("Distilled", "recorded"), ("Would distil", "distilled")):
        count = sum(row[field] for row in result["steps"])
        tiles[label] = html.Noted(count, percent(count, groups))
    html.tiles(tiles | {"With another weight": len(result["differences"])})
    points = [
        {"step": row["step"], "value": row[field] / row["groups"], "series": label}
        for field, label in series.items()
        for row in result["steps"]
    ]
    y = charts.amount("value", "Groups distilled", share=True, whole_range=True)
    charts.lines(points, y, {"recorded": charts.BLUE, "would be": charts.ORANGE}, view.step)
    if result["differences"]:
        html.title("Groups whose weight would differ")
        columns: list[Column[GateDifference]] = [
            Column("Step", "step", "count"),
            Column("Group", "group", width=120),
            Column("Task", "task", width=260),
            Column("Gap", "gap", "number"),
            Column("Was", "recorded", "number"),
            Column("Would be", "weight", "number", 100),
        ]
        tables.show(
            result["differences"], columns, "groups", opens=lambda row: url.address("gates", group=row["group"])
        )


def show(view: View) -> None:
    settings = view.ask(settings_of)
    of_gate = view.ask(gate_offer)
    of_lifecycle = view.ask(lifecycle_offer)
    if settings and of_gate:
        _gate(view, settings.gate.name, of_gate)
    if of_lifecycle:
        _lifecycle(view, of_lifecycle)
    elif settings and of_gate:
        html.faint("The recipe's other settings cannot be varied here: they would have needed other rollouts.")
    elif settings:
        html.notice(
            f"Nothing can be varied here. The lifecycle ({settings.lifecycle.name}) has had no rubric to review, the "
            f"gate ({settings.gate.name}) has weighed no group for distilling, and any other setting would have "
            "needed other rollouts."
        )
    else:
        html.notice("Nothing can be varied here: this run has no verdicts for a lifecycle to review.")
