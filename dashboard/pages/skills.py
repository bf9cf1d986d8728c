"""The page of a run's skills, and of one skill's results and revisions."""

from itertools import cycle

import streamlit as st

from ...ledger import Explanation
from ...ledger.audit.why import why
from ...ledger.reports.names import versions_of
from ...ledger.reports.searching import Search
from ...ledger.reports.skills import SkillResults, SkillRow, skill_results, skills, steps_per_point
from ...schemas.skill_card import card_of
from .. import charts, editing, explaining, html, rollout_list, tables, url
from ..tables import Column
from ..view import View

_STATUSES = ("active", "hidden", "deleted")
_WITHOUT = "without it"
_VERSION_COLOURS = (charts.ORANGE, charts.GREEN, charts.PINK, charts.RED)


def _words(skill: SkillRow) -> str:
    """A skill as prose. That of a library is a card, which the policy sees as JSON."""
    card = card_of(skill["text"])
    return skill["text"] if card is None else " ".join(filter(None, (card.key_insight, *card.method, card.check)))


def _all(view: View, rows: list[SkillRow]) -> None:
    cells = st.columns([4, 2, 4, 2], vertical_alignment="bottom")
    with cells[0]:
        text = url.text("Find", "find", "Part of a skill or an id", ["skip"]).casefold()
    with cells[1]:
        status = url.choice("Status", "status", _STATUSES, "Any", ["skip"])
    with cells[3]:
        editing.add_skill_button(view)
    if not rows:
        return html.notice(
            "This run has no skills so far. ARISE pairs one with each rubric, and a library writes its own."
        )
    matching = [
        row for row in rows if status in (None, row["status"]) and text in f"{row['id']} {row['text']}".casefold()
    ]
    if not matching:
        return html.notice("No skill matches.")
    matching.sort(key=lambda row: (_STATUSES.index(row["status"]), -(row["utility"] or 0), -row["seen_by"]))
    is_a_library = any(row["tier"] for row in rows)
    columns: list[Column[SkillRow]] = [
        Column("Skill", _words, width=320 if is_a_library else 470),
        Column("Status", "status", width=75),
        Column("Seen by", "seen_by", "count"),
        Column("Version", "version", "count", 70),
    ]
    if is_a_library:
        columns += [Column("Tier", "tier", width=80), Column("Utility", "utility", "number", 70)]
        columns += [Column("Uses", "uses", "count", 60)]
    columns.append(Column("Id", "id", width=140 if is_a_library else 200))
    tables.show(matching, columns, opens=lambda row: url.nearby(skill=row["id"]), size=15, lines=2)


def _shown(row: SkillResults) -> str:
    return _WITHOUT if row["version"] is None else f"version {row['version']}"


def _unseen(version: int | None) -> SkillResults:
    return {"step": None, "version": version, "rollouts": 0, "reward": None, "passed": 0, "failed": 0}


def _rubric_version(view: View, rubric: str) -> int | None:
    """Offers a choice where the skill's rubric has several versions. None means the newest."""
    versions = [str(number) for number in view.ask(versions_of, rubric)]
    if len(versions) < 2:
        return None
    with st.columns(3)[0]:
        chosen = url.choice("Verdicts on its rubric's version", "version", versions, f"{versions[-1]}, the newest")
    return int(chosen) if chosen else None


def _results(view: View, skill: SkillRow) -> None:
    html.title(
        "Results by version", "Since it was added. The rows differ in steps and tasks, so this is no experiment."
    )
    rubric = skill["rubric"]
    rows = view.ask(skill_results, skill["id"], rubric, _rubric_version(view, rubric) if rubric else None)
    totals = {row["version"]: row for row in rows if row["step"] is None}
    versions = [revision["version"] for revision in reversed(skill["revisions"])]
    listed = [totals.get(version) or _unseen(version) for version in (*versions, None)]
    columns: list[Column[SkillResults]] = [
        Column("Shown", _shown),
        Column("Rollouts", "rollouts", "count"),
        Column("Mean reward", "reward", "number", 110),
    ]
    if rubric:
        columns += [Column("Failed its rubric", "failed", "count", 130), Column("Passed", "passed", "count")]
        columns.append(Column("Pass rate", tables.pass_rate, "share"))

    def opens(row: SkillResults) -> str | None:
        return rollout_list.address(Search(skill=skill["id"], skill_version=row["version"])) if row["version"] else None

    tables.show(listed, columns, "versions", opens=opens, size=10)
    by_step = [row for row in rows if row["step"] is not None]
    values = [tables.pass_rate(row) if rubric else row["reward"] for row in by_step]
    points = [
        {"step": row["step"], "value": value, "series": _shown(row)}
        for row, value in zip(by_step, values, strict=True)
        if value is not None
    ]
    if points:
        y = charts.amount(
            "value", "Pass rate" if rubric else "Mean reward", share=bool(rubric), whole_range=bool(rubric)
        )
        named = dict(zip(map(_shown, listed), cycle(_VERSION_COLOURS))) | {_WITHOUT: charts.BLUE}
        charts.dots(points, y, named, view.step)
        if steps_per_point(view.step) > 1:
            html.faint(f"Each point is of {steps_per_point(view.step):,} steps.")


def _tiers(view: View, explained: Explanation) -> None:
    moves = (one for one in explained.decisions if "utility" in one.evidence and not one.overridden)
    points = [
        {"step": one.step, "value": one.evidence["utility"], "series": one.evidence["tier"] or "deleted"}
        for one in moves
    ]
    if points:
        html.title("Utility and tier")
        named = {"cache": charts.BLUE, "reservoir": charts.ORANGE, "deleted": charts.GREY}
        charts.dots(points, charts.amount("value", "Utility"), named, view.step)


def _one(view: View, id_: str, rows: list[SkillRow]) -> None:
    back, buttons = st.columns([1, 3], vertical_alignment="center")
    with back:
        html.links(html.link("← Skills", url.nearby(skill=None, version=None)))
    explained = view.ask(why, id_, "skill")
    skill = next(row for row in rows if row["id"] == id_)
    with buttons, st.container(horizontal=True, horizontal_alignment="right"):
        editing.skill_buttons(view, id_)
    about = [html.badge(skill["status"]), f" version {skill['version']}"]
    if skill["rubric"]:
        about += [", of the rubric ", html.to_rubric(skill["rubric"])]
    html.title(id_, html.joined(about))
    html.prose(_words(skill))
    if skill["seen_by"]:
        _results(view, skill)
        html.title("Who saw it", f"Version {skill['version']}.")
        saw_it = Search(skill=id_, skill_version=skill["version"])
        rollout_list.show(view, saw_it, if_none="No rollout has been shown this version yet.")
    else:
        html.faint("No rollout has been shown it.")
    _tiers(view, explained)
    explaining.decisions(explained)
    explaining.revisions(explained)


def show(view: View) -> None:
    rows = view.ask(skills)
    id_ = url.get("skill")
    if id_:
        _one(view, id_, rows)
    else:
        _all(view, rows)
