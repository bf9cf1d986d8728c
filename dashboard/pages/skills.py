"""The page of a run's skills, and of one skill's results and revisions."""

from ...ledger import Explanation
from ...ledger.audit.why import why
from ...ledger.reports.figures import rate_of
from ...ledger.reports.searching import Search, count_matches, search_rollouts
from ...ledger.reports.skills import SkillResults, SkillRow, skill_results, skills
from ...schemas.skill_card import card_of
from .. import charts, explaining, html, url
from ..html import Columns
from ..transcript import rollout_table
from ..view import View

_SHOWN = {True: "with it", False: "without it"}
_STATUS_ORDER = ("active", "hidden", "deleted")
_ROLLOUTS_SHOWN = 8


def _words(skill: SkillRow) -> str:
    """A skill as prose. That of a library is a card, which the policy sees as JSON."""
    card = card_of(skill["text"])
    return skill["text"] if card is None else " ".join(filter(None, (card.key_insight, *card.method, card.check)))


def _all(rows: list[SkillRow]) -> None:
    columns: Columns[SkillRow] = {
        "Skill": lambda row: html.to_skill(row["id"]),
        "Status": lambda row: html.badge(row["status"]),
    }
    if any(row["tier"] for row in rows):
        columns |= {"Tier": "tier", "Utility": "utility", "Uses": "uses"}
    rows = sorted(rows, key=lambda row: (_STATUS_ORDER.index(row["status"]), -(row["utility"] or 0), -row["seen_by"]))
    html.tiles({status.capitalize(): sum(row["status"] == status for row in rows) for status in _STATUS_ORDER})
    html.paged_table(rows, {**columns, "Version": "version", "Seen by": "seen_by", "Text": _words})


def _results(view: View, skill: SkillRow) -> None:
    html.title(
        "With it and without it",
        "Since it was added. The two differ in their steps and tasks, so this is no experiment.",
    )
    if not skill["seen_by"]:
        return html.notice("No rollout has been shown it.")
    rows = view.ask(skill_results, skill["id"], skill["rubric"])
    columns: Columns[SkillResults] = {"": lambda row: _SHOWN[row["shown"]], "Rollouts": "rollouts"}
    columns["Mean reward"] = "reward"
    y = charts.amount("value", "Mean reward")
    if skill["rubric"]:
        columns["Passed its rubric"] = lambda row: rate_of(row["passed"], row["passed"] + row["failed"])
        y = charts.amount("value", "Pass rate", share=True, whole_range=True)
    totals = {row["shown"]: row for row in rows if row["step"] is None}
    nobody: SkillResults = {"step": None, "shown": False, "rollouts": 0, "reward": None, "passed": 0, "failed": 0}
    html.table([totals[True], totals.get(False, nobody)], columns)
    points = []
    for row in (row for row in rows if row["step"] is not None):
        applicable = row["passed"] + row["failed"]
        rate = row["passed"] / applicable if applicable else None
        value = rate if skill["rubric"] else row["reward"]
        if value is not None:
            points.append({"step": row["step"], "value": value, "series": _SHOWN[row["shown"]]})
    if points:
        named = {_SHOWN[True]: charts.ORANGE, _SHOWN[False]: charts.BLUE}
        charts.dots(points, y, named, view.step)
    html.title("Who saw it", "The newest first.")
    search = Search(skill=skill["id"])
    newest = view.ask(search_rollouts, search, _ROLLOUTS_SHOWN)
    rollout_table(newest)
    html.links(
        html.faint_count(len(newest), view.ask(count_matches, search)),
        html.link("All that saw it", url.address("rollouts", skill=skill["id"])),
    )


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
    html.links(html.link("← All skills", url.address("skills")))
    explained = view.ask(why, id_, "skill")
    skill = next(row for row in rows if row["id"] == id_)
    html.title(html.joined([id_, " ", html.badge(skill["status"])]))
    html.prose(_words(skill))
    if skill["rubric"]:
        html.links(html.box("faint", "It belongs to the rubric ", html.to_rubric(skill["rubric"])))
    _results(view, skill)
    _tiers(view, explained)
    explaining.revisions(explained)
    versions = {"Version": "version", "From step": "step", "By": "actor", "Seen by": "seen_by"}
    html.paged_table(
        skill["revisions"][::-1], {**versions, "First shown": "first_shown", "Last shown": "last_shown"}, "versions"
    )
    html.title("Decisions")
    explaining.decisions(explained)


def show(view: View) -> None:
    rows = view.ask(skills)
    if not rows:
        return html.notice(
            "This run has no skills so far. ARISE pairs one with each rubric, and a skill library writes its own."
        )
    id_ = url.get("skill")
    if id_:
        _one(view, id_, rows)
    else:
        _all(rows)
