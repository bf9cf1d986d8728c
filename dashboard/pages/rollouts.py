"""The page that searches rollouts, and opens one."""

from dataclasses import replace
from typing import get_args

import streamlit as st

from ...ledger.reports.names import commonest, known_judges, require_known, versions_of
from ...ledger.reports.searching import MOST_TRANSCRIPTS_SEARCHED, Search, count_matches, holding_text
from ...schemas.values import LARGEST_COUNT, Outcome, Split
from .. import html, reading, rollout_list, splits, tables, url
from ..view import View

_RESETS = ["skip"]
_ONLY_BY_LINK = ("skill", "skill_version", "id")


def _version(view: View, rubric: str | None) -> int | None:
    """None means the newest."""
    versions = [str(number) for number in view.ask(versions_of, rubric)] if rubric else []
    chosen = url.choice("Rubric version", "version", versions, "The newest", _RESETS)
    return int(chosen) if chosen else None


def _filters(view: View) -> tuple[View, Search]:
    cells = st.columns([3, 3, 2, 2])
    with cells[0]:
        text = url.text("Search", "find", "Ids, prompts, errors, reasons", _RESETS)
    with cells[1]:
        rubric = url.any_name("Rubric", "rubric", view.ask(commonest, "rubric"), [*_RESETS, "version"])
    with cells[2]:
        outcome = url.choice("Outcome", "outcome", get_args(Outcome), "Any", _RESETS)
    with cells[3]:
        task = url.any_name("Task", "task", view.ask(commonest, "task"), _RESETS)
    cells = st.columns([4, 4, 4, 3, 3, 3, 3])
    with cells[0]:
        version = _version(view, rubric)
    with cells[1]:
        judge = url.choice("Judge", "judge", view.ask(known_judges), "Any", _RESETS)
    with cells[2]:
        split = url.choice("Split", "split", get_args(Split), "Main", _RESETS)
    with cells[3]:
        min_reward = url.limit("Reward from", "min_reward", float, _RESETS)
    with cells[4]:
        max_reward = url.limit("Reward to", "max_reward", float, _RESETS)
    with cells[5]:
        first_step = url.limit("Step from", "first_step", int, _RESETS)
    with cells[6]:
        last_step = url.limit("Step to", "last_step", int, _RESETS)
    skill = url.get("skill")
    skill_version = url.number("skill_version", 0, 0, LARGEST_COUNT) if skill else 0
    search = Search(
        rubric=rubric,
        outcome=outcome,
        skill=skill,
        text=text,
        in_transcripts=url.switch("Search in the transcripts", "transcripts", resets=_RESETS),
        version=version,
        judge=judge,
        task=task,
        min_reward=min_reward,
        max_reward=max_reward,
        first_step=first_step,
        last_step=last_step,
        skill_version=skill_version or None,
        ids=tuple(url.get_all("id")) or None,
    )
    return replace(view, split=split), search


def _narrowed_by_a_link(search: Search) -> None:
    notes = []
    if search.skill:
        version = f", at version {search.skill_version}" if search.skill_version else ""
        notes.append(html.box("faint", "Only those that saw ", html.to_skill(search.skill), version))
    if search.ids:
        notes.append(html.box("faint", f"Only the {len(search.ids):,} that the link named"))
    if notes:
        html.links(*notes, html.link("Show all", url.nearby(**dict.fromkeys([*_ONLY_BY_LINK, *_RESETS]))))


def _find(view: View) -> None:
    view, search = _filters(view)
    if search.task:
        view.ask(require_known, "task", search.task, ("rollouts", "task"), ("tasks", "id"))
    _narrowed_by_a_link(search)
    if search.text and search.in_transcripts:
        unread = view.ask(count_matches, search) - MOST_TRANSCRIPTS_SEARCHED
        search = view.ask(holding_text, search)
        if unread > 0:
            html.notice(
                f"The newest {MOST_TRANSCRIPTS_SEARCHED:,} transcripts were searched, and {unread:,} older ones not. "
                "Narrow the filters, or query the view messages with rubricdb sql."
            )
    is_filtered = search != Search() or view.split
    if_none = "No rollout matches." if is_filtered else "This run has no rollouts yet."
    if not view.ask(count_matches, search):
        return splits.say_none(view, count_matches, search, "rollout", if_none)
    rollout_list.show(view, search, "skip", tables.ROWS, keeps_filters=True)


def show(view: View) -> None:
    id_ = url.get("rollout")
    if id_:
        reading.show(view, id_)
    else:
        _find(view)
