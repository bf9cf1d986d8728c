"""Skills."""

from ..projections.views import live
from .pool import pool_of
from .runs import Row
from .scope import Scope


def skills(scope: Scope) -> list[Row]:
    pool = pool_of(scope)
    rows = scope.rows(f"""
        SELECT skill, version, count(*) AS seen_by, min(step) AS first_shown, max(step) AS last_shown
        FROM (SELECT step, unnest(skills) AS skill, unnest(skill_versions) AS version
            FROM {live("rollouts", scope.in_split)})
        GROUP BY ALL""")
    shown = {(row.pop("skill"), row.pop("version")): row for row in rows}
    unseen = {"seen_by": 0, "first_shown": None, "last_shown": None}
    report: dict[str, Row] = {
        id_: {"id": id_, "version": skill.wording.version, "status": skill.status, "rubric": skill.wording.rubric}
        | {"text": skill.wording.text, "seen_by": 0, "revisions": []}
        | {name: getattr(skill, name) if skill.tier else None for name in ("tier", "utility", "uses")}
        for id_, skill in sorted(pool.skills.items())
    }
    for (id_, version), wording in sorted(pool.skill_wordings.items()):
        if id_ in report and version <= report[id_]["version"]:  # A later one is a rule's that a person overrode.
            audience = shown.get((id_, version), unseen)
            revision = {"version": version, "step": wording.step, "actor": wording.actor, "text": wording.text}
            report[id_]["revisions"].append(revision | audience)
            report[id_]["seen_by"] += audience["seen_by"]
    return list(report.values())
