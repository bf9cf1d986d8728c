"""The page that lists and steps through a run's decisions, and runs replay and verify."""

from collections.abc import Callable
from typing import Any

import streamlit as st

from ...ledger import Ledger, verify
from ...ledger.audit.results import NOTHING_TO_REPLAY, Mismatch, Replay, Verification
from ...ledger.log.base import Progress
from ...ledger.reports.figures import counted, rate_of
from ...ledger.reports.history import KINDS, HistoryFilter, NumberedRow, action_counts, history_page
from ...ledger.reports.paging import Page
from .. import html, long_work, tables, url
from ..tables import Column
from ..view import View

# For a kind of decision, the page that shows its subject and the subject's name in the address.
_SHOWN_ON = {
    "rubric": ("rubrics", "rubric"),
    "skill": ("skills", "skill"),
    "verdict": ("rollouts", "rollout"),
    "gate": ("gates", "group"),
}


def _subject_address(row: NumberedRow) -> str | None:
    if row["kind"] not in _SHOWN_ON:
        return None
    page, name = _SHOWN_ON[row["kind"]]
    return url.address(page, **{name: row["subject"]})


def _detail(row: NumberedRow) -> str:
    rate = rate_of(row["passed"], row["applicable"])
    return "overridden by a person" if row["overridden"] else ", ".join(filter(None, (rate, row["detail"])))


def _stepper(view: View, kind: str | None, total: int) -> None:
    number = url.number("decision", total, 1, total)
    (row,) = view.ask(history_page, HistoryFilter(kind), Page(1, number - 1))
    address = _subject_address(row)
    subject = html.link(row["subject"], address) if address else row["subject"]
    html.write(
        html.box(
            "card chosen",
            html.box("faint", f"Decision {number:,} of {total:,}, at step {row['step']:,}, by {row['actor']}"),
            html.box("title", html.badge(row["action"]), " ", subject),
            html.box("text", html.shortened(_detail(row), 2000)),
            html.link("The run as it was then", url.address("overview", step=max(row["step"], 1))),
        )
    )
    with st.container(horizontal=True):
        for label, to in (("First", 1), ("← Earlier", number - 1), ("Later →", number + 1), ("Last", total)):
            st.button(label, on_click=url.put, kwargs={"decision": to}, disabled=to == number or not 1 <= to <= total)


def _decisions(view: View) -> None:
    html.title("Decisions")
    card = st.container()
    cells = st.columns(3)
    with cells[0]:
        kind = url.choice("Kind", "kind", KINDS, "All but those of every step", ["decision", "action", "skip"])
    counts = view.ask(action_counts, HistoryFilter(kind))
    if not counts:
        cause = "" if view.run_row["driven"] else " No recipe of ours drove this run."
        return html.notice(f"No such decision has been recorded.{cause}")
    with cells[1]:
        action = url.choice("Decision", "action", [row["action"] for row in counts], "Any", ["skip"])
    with cells[2]:
        text = url.text("Find", "find", "A subject, a name or a reason", ["skip"])
    with card:
        _stepper(view, kind, sum(row["decisions"] for row in counts))
    wanted = HistoryFilter(kind, action, text)
    total = sum(row["decisions"] for row in view.ask(action_counts, wanted))
    if not total:
        return html.notice("No decision passes these filters.")
    columns: list[Column[NumberedRow]] = [
        Column("No.", "number", "count", 70),
        Column("Step", "step", "count", 65),
        Column("Decision", "action", "badge", 95),
        Column("About", "subject", width=230),
        Column("By", "actor", width=140),
        Column("Why", _detail, width=300, sort="detail"),
    ]
    tables.paged(
        lambda page: view.ask(history_page, wanted, page),
        total,
        columns,
        opens=lambda row: _subject_address(row) or url.nearby(decision=row["number"]),
        order="-number",
    )


def _replayed(result: Replay) -> None:
    mismatches = result["mismatches"]
    decisions = counted(result["decisions"], "decision")
    if not mismatches:
        return html.notice(f"Replayed {decisions}, with no mismatch." if result["decisions"] else NOTHING_TO_REPLAY)
    html.problem(f"Replayed {decisions}, of which these came out otherwise. rubricdb replay --json has them in full.")
    columns: list[Column[Mismatch]] = [
        Column("Step", "step", "count", 65),
        Column("Kind", lambda row: row["type"].replace("_", " "), width=150),
        Column("About", "subject", width=165),
        Column("Recorded", lambda row: str(row["recorded"] or "nothing"), width=260),
        Column("Recomputed", lambda row: str(row["recomputed"] or "nothing"), width=260),
    ]
    tables.show(mismatches, columns, "mismatches", size=10, lines=2)


def _verified(result: Verification) -> None:
    if result["ok"]:
        html.notice(
            f"The log is whole: {result['commits']:,} commits and {result['events']:,} events. "
            f"Its head is {result['head']}."
        )
    for problem in result["problems"]:
        html.problem(problem)


def _check(
    view: View, name: str, is_asked: bool, work: Callable[[Ledger, Progress], Any], say: Callable[[Any], None]
) -> None:
    done = long_work.finished(view, name)
    if is_asked:
        long_work.start(view, name, work)
    elif done and done.error:
        html.problem(f"{name} could not run. {done.error}")
    elif done:
        say(done.result)
        if done.head != view.source.head:
            html.faint(f"The ledger has grown since. {name} again to check what is new.")


def _checks(view: View) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        replays = st.button("Replay")
        verifies = st.button("Verify")
        html.faint("Replay recomputes the rules' decisions over the whole run. Verify checks every commit's seal.")
    _check(view, "Replay", replays, lambda own, progress: own.run(view.name).replay(progress), _replayed)
    _check(view, "Verify", verifies, lambda own, progress: verify(own.location, progress=progress), _verified)


def show(view: View) -> None:
    with st.container():
        _checks(view)
    _decisions(view)
