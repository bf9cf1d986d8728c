"""A run's skills: their revisions, who saw them, and how those rollouts did beside the others."""

import math
from typing import TypedDict, cast

from ..projections.views import live
from .names import version_meant
from .pool import skills_pool
from .scope import PASSES_AND_FAILS, Scope


class SkillRevision(TypedDict):
    version: int
    step: int
    actor: str | None
    text: str
    seen_by: int
    first_shown: int | None
    last_shown: int | None


class SkillRow(TypedDict):
    id: str
    version: int
    status: str
    rubric: str | None
    text: str
    seen_by: int
    revisions: list[SkillRevision]
    tier: str | None  # This and the next two are None outside a skill library.
    utility: float | None
    uses: int | None


class SkillResults(TypedDict):
    """How the rollouts did that were shown one version of a skill."""

    step: int | None  # None for all steps together.
    version: int | None  # None for the rollouts that were not shown it.
    rollouts: int
    reward: float | None
    passed: int
    failed: int


def skills(scope: Scope) -> list[SkillRow]:
    """Every skill that was ever added, by id."""
    pool = skills_pool(scope)
    rows = scope.rows(f"""
        SELECT skill, version, count(*) AS seen_by, min(step) AS first_shown, max(step) AS last_shown
        FROM (SELECT step, unnest(skills) AS skill, unnest(skill_versions) AS version
            FROM {live("rollouts", scope.in_split)})
        GROUP BY ALL""")
    shown = {(row.pop("skill"), row.pop("version")): row for row in rows}
    report: dict[str, SkillRow] = {}
    for id_, skill in sorted(pool.skills.items()):
        report[id_] = {
            "id": id_,
            "version": skill.wording.version,
            "status": skill.status,
            "rubric": skill.wording.rubric,
            "text": skill.wording.text,
            "seen_by": 0,
            "revisions": [],
            "tier": skill.tier,
            "utility": skill.utility if skill.tier else None,
            "uses": skill.uses if skill.tier else None,
        }
    for (id_, version), wording in sorted(pool.skill_wordings.items()):
        if id_ in report and version <= report[id_]["version"]:  # A later one is a rule's that a person overrode.
            audience = shown.get((id_, version), {"seen_by": 0, "first_shown": None, "last_shown": None})
            revision = {"version": version, "step": wording.step, "actor": wording.actor, "text": wording.text}
            report[id_]["revisions"].append(cast(SkillRevision, revision | audience))
            report[id_]["seen_by"] += audience["seen_by"]
    return list(report.values())


def shown_steps(scope: Scope, skill: str) -> list[int]:
    """The steps in which any rollout saw the skill."""
    source = live("rollouts", f"{scope.in_split} AND list_contains(skills, $skill)")
    return [row["step"] for row in scope.rows(f"SELECT DISTINCT step FROM {source}", skill=skill)]


def steps_per_point(last_step: int) -> int:
    """How many steps `skill_results` takes together, so that its chart has at most 300 points."""
    return math.ceil(max(last_step, 1) / 300)


def skill_results(
    scope: Scope, skill: str, rubric: str | None, rubric_version: int | None = None
) -> list[SkillResults]:
    """Rewards and verdicts since a skill was added, for each of its versions: by step, then in all.

    The verdicts are on one version of its rubric, by default the newest. In a long run, a row's `step` is the last of
    `steps_per_point` steps.
    """
    since = f"step > (SELECT min(step) FROM {live('skills', f'{scope.known} AND id = $skill')})"
    width = steps_per_point(scope.last_step)
    rollouts = live("rollouts", f"{scope.in_split} AND {since}")
    step = f"least((step + {width - 1:d}) // {width:d} * {width:d}, {scope.last_step:d})"
    verdicts = scope.verdicts(f"{scope.in_split} AND rubric = $rubric AND version = $version")
    return scope.rows(
        f"""SELECT step, skill_versions[list_position(skills, $skill)] AS version, count(*) AS rollouts,
            avg(reward) AS reward, {PASSES_AND_FAILS}
        FROM (SELECT * REPLACE ({step} AS step) FROM {rollouts})
        LEFT JOIN (SELECT rollout AS id, outcome FROM {verdicts}) USING (id)
        GROUP BY version, ROLLUP (step) ORDER BY step NULLS LAST, version DESC NULLS LAST""",
        skill=skill,
        rubric=rubric or "",
        version=version_meant(scope, rubric, rubric_version) if rubric else 0,
    )
