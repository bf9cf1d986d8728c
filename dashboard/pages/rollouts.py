"""The page that searches rollouts, and shows one with its verdicts and its group."""

from typing import get_args

import streamlit as st
from markupsafe import Markup

from ...ledger.audit.why import why
from ...ledger.reports.names import rubric_ids, versions_of
from ...ledger.reports.rollouts import RolloutDetails, VerdictRow
from ...ledger.reports.rollouts import show as read_rollout
from ...ledger.reports.searching import (
    MOST_TRANSCRIPTS_SEARCHED,
    GroupMember,
    Search,
    count_matches,
    group_of,
    search_rollouts,
)
from ...schemas.values import Outcome, Split
from .. import explaining, html, url
from ..html import Columns
from ..transcript import chat, rollout_table
from ..view import View

_LONGEST_ANSWER = 1500


def _version(view: View, rubric: str) -> int | None:
    """Offers a choice where a rubric has several versions. None means the newest."""
    versions = [str(number) for number in view.ask(versions_of, rubric)]
    if len(versions) < 2:
        return None
    chosen = url.choice("Version", "version", versions, f"{versions[-1]}, the newest", ["skip"])
    return int(chosen) if chosen else None


def _find(view: View) -> None:
    cells = st.columns([2, 2, 1, 1])
    with cells[0]:
        text = url.text("Search", "find", "Ids, prompts, errors and judges' reasons", ["skip"])
    with cells[1]:
        rubric = url.choice("Rubric", "rubric", view.ask(rubric_ids), "Any", ["skip", "version"])
        version = _version(view, rubric) if rubric else None
    with cells[2]:
        outcome = url.choice("Outcome", "outcome", get_args(Outcome), "Any", ["skip"])
    with cells[3]:
        split = url.choice("Split", "split", get_args(Split), "Main", ["skip"])
    label = f"Search the transcripts instead, of the newest {MOST_TRANSCRIPTS_SEARCHED:,} that match the filters"
    search = Search(rubric, outcome, url.get("skill"), text, url.switch(label, "transcripts", resets=["skip"]), version)
    if search.skill:
        html.links(
            html.box("faint", "Only those that saw ", html.to_skill(search.skill)),
            html.link("Show all", url.nearby(skill=None)),
        )
    rows = view.ask(search_rollouts, search, html.ROWS + 1, html.skipped(), split=split)
    if rows:
        rollout_table(rows[: html.ROWS])
    else:
        html.notice("No rollout matches." if any(search) or split else "This run has no rollouts yet.")
    is_in_transcripts = search.text and search.in_transcripts
    matches = view.ask(count_matches, search, split=split)
    html.pager(len(rows) > html.ROWS, None if is_in_transcripts else matches)
    if is_in_transcripts and matches > MOST_TRANSCRIPTS_SEARCHED:
        html.faint(
            f"Older transcripts that were not searched: {matches - MOST_TRANSCRIPTS_SEARCHED:,}. Narrow the filters or "
            "move the step back, or search the file that rubricdb export --rollouts writes."
        )


def _verdicts(view: View, rollout: RolloutDetails) -> None:
    html.title("Verdicts")
    if not rollout["verdicts"]:
        return html.notice("It was not judged on any rubric.")
    order = {"fail": 0, "error": 1, "pass": 2, "not_applicable": 3}
    rows = sorted(rollout["verdicts"], key=lambda row: (not row["counts"], order[row["outcome"]]))
    columns: Columns[VerdictRow] = {
        "Rubric": lambda row: html.to_rubric(row["rubric"]),
        "Outcome": lambda row: html.badge(row["outcome"]),
        "Judge": lambda row: row["judge"] if row["counts"] else f"{row['judge']} (does not count)",
    }
    if any(row["version"] > 1 for row in rows):
        columns["Version"] = "version"
    if any(row["criterion"] for row in rows):
        columns["Criterion"] = "criterion"
    if any(row["reason"] or row["cause"] for row in rows):
        columns["Reason"] = lambda row: row["reason"] or row["cause"] or ""
    if any(row["score"] is not None for row in rows):
        columns["Score"] = "score"
    if view.may_edit:
        target = {"rollout": rollout["id"], "step": None}
        columns[""] = lambda row: html.link("Override", url.address("review", rubric=row["rubric"], **target))
    html.paged_table(rows, columns, "verdicts")
    if findings := rollout["diagnosis"]:
        html.title("Beyond the rubrics", "What the judge noted for the reflector.")
        html.table(findings, {"Kind": lambda row: html.badge(row["kind"]), "Capability": "tag", "Finding": "text"})


def _card(row: GroupMember, chosen: str) -> Markup:
    advantage = "no advantage" if row["advantage"] is None else f"{row['advantage']:+.2f}"
    results = f"reward {html.figure(row['reward'])}, {row['passed']} passed, {row['failed']} failed"
    return html.box(
        "card chosen" if row["id"] == chosen else "card",
        html.to_rollout(row["id"]),
        html.box("figure" if row["advantage"] is not None else "faint", advantage),
        html.box("faint", f"{results}, guided" if row["arm"] == "guided" else results),
        html.box("text", html.shortened(row["answer"], _LONGEST_ANSWER, "rubricdb show")),
    )


def _one(view: View, id_: str) -> None:
    html.links(html.link("← All rollouts", url.address("rollouts")))
    rollout = view.ask(read_rollout, id_)
    notes = [f"Task {rollout['task']}", f"step {rollout['step']}", rollout["split"]]
    if rollout["truncated"]:
        notes.append("cut off")
    html.title(id_, ", ".join(notes + [f"shown {skill}" for skill in rollout["skills"]]))
    if rollout["error"]:
        html.problem(f"It was broken off: {rollout['error']}")
    chat(rollout)
    _verdicts(view, rollout)
    html.title("Its group", "Each one's advantage, and its last reply.")
    group = view.ask(group_of, rollout["step"], rollout["task"], rollout["split"], rollout["group"])
    html.write(html.box("cards", *(_card(row, id_) for row in group)))
    if group and len(group) < group[0]["group_size"]:
        html.faint(f"The first {len(group)} of {group[0]['group_size']:,}. rubricdb rollouts --task lists all.")
    html.title("Its advantage")
    explaining.explanation(view.ask(why, id_, "rollout"))


def show(view: View) -> None:
    id_ = url.get("rollout")
    if id_:
        _one(view, id_)
    else:
        _find(view)
