"""The page that steps through a run's decisions, and runs replay and verify."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import streamlit as st
from markupsafe import Markup

from ...ledger import Ledger, verify
from ...ledger.reports.figures import rate_of
from ...ledger.reports.history import EVERY_STEP, KINDS, HistoryRow, history
from .. import html, url
from ..html import Columns
from ..view import View

_AROUND = 7
_MISMATCHES_SHOWN = 20
_LONGEST_DETAIL = 160


def _subject(row: HistoryRow) -> Markup | str:
    links = {"rubric": html.to_rubric, "skill": html.to_skill, "verdict": html.to_rollout}
    if row["kind"] == "gate":
        return html.link(row["subject"], url.address("gates", group=row["subject"]))
    return links.get(row["kind"], str)(row["subject"])


def _detail(row: HistoryRow) -> str:
    rate = rate_of(row["passed"], row["applicable"])
    return "overridden by a person" if row["overridden"] else ", ".join(filter(None, (rate, row["detail"])))


def _stepper(rows: list[HistoryRow]) -> None:
    number = url.number("decision", len(rows), 1, len(rows))
    with st.container(horizontal=True, vertical_alignment="center"):
        for label, to in (("First", 1), ("← Earlier", number - 1), ("Later →", number + 1), ("Last", len(rows))):
            st.button(
                label, on_click=url.put, kwargs={"decision": to}, disabled=to == number or not 1 <= to <= len(rows)
            )
    row = rows[number - 1]
    html.write(
        html.box(
            "card chosen",
            html.box("faint", f"Decision {number:,} of {len(rows):,}, at step {row['step']:,}, by {row['actor']}"),
            html.box("title", html.badge(row["action"]), " ", _subject(row)),
            html.box("text", html.shortened(_detail(row), 2000)),
            html.link("The run as it was then", url.address("overview", step=max(row["step"], 1))),
        )
    )
    first = max(0, min(number - _AROUND - 1, len(rows) - 2 * _AROUND - 1))
    columns: Columns[int] = {
        "No.": lambda n: f"▶ {n}" if n == number else html.link(n, url.nearby(decision=n)),
        "Step": lambda n: rows[n - 1]["step"],
        "Decision": lambda n: html.badge(rows[n - 1]["action"]),
        "About": lambda n: _subject(rows[n - 1]),
        "By": lambda n: rows[n - 1]["actor"],
        "Why": lambda n: html.shortened(_detail(rows[n - 1]), _LONGEST_DETAIL),
    }
    html.table(range(1, len(rows) + 1)[first : first + 2 * _AROUND + 1], columns)


def _replay(view: View) -> None:
    bar = st.progress(0.0)
    # On a handle of its own, so that it holds up no other page.
    with closing(Ledger.open(view.source.ledger.location)) as own:
        result = own.run(view.name).replay(_meter(bar))
    bar.empty()
    mismatches = result["mismatches"]
    if not mismatches:
        return html.notice(f"Replayed {result['decisions']:,} decisions, with no mismatch.")
    html.problem(
        f"Replayed {result['decisions']:,} decisions, with {len(mismatches):,} mismatches. "
        f"The first {min(len(mismatches), _MISMATCHES_SHOWN)} follow. rubricdb replay --json has all, in full."
    )
    html.table(
        mismatches[:_MISMATCHES_SHOWN],
        {"Step": "step", "Kind": lambda row: row["type"].replace("_", " "), "About": "subject"},
    )


def _meter(bar: Any) -> Callable[[int, int], None]:
    return lambda done, total: bar.progress(done / total) if done % max(1, total // 50) == 0 else None


def _verify(view: View) -> None:
    bar = st.progress(0.0)
    result = verify(view.source.ledger.location, progress=_meter(bar))
    bar.empty()
    if result["ok"]:
        html.notice(
            f"The log is whole: {result['commits']:,} commits and {result['events']:,} events. "
            f"Its head is {result['head']}."
        )
    for problem in result["problems"]:
        html.problem(problem)


def show(view: View) -> None:
    with st.columns(3)[0]:
        kind = url.choice("Kind", "kind", KINDS, "All but those of every step", ["decision"])
    rows = [row for row in view.ask(history, kind) if kind or row["kind"] not in EVERY_STEP]
    if rows:
        _stepper(rows)
    else:
        cause = "" if view.run_row["driven"] else " No recipe of ours drove this run."
        html.notice(f"No such decision has been recorded.{cause}")
    html.title(
        "Checks", "Replay recomputes every decision of the whole run. Verify checks every commit's seal, and the chain."
    )
    with st.container(horizontal=True):
        asked = [check for label, check in (("Replay", _replay), ("Verify", _verify)) if st.button(label)]
    for check in asked:
        check(view)
