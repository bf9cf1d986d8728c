"""ARISE's guidance: the pool's active skills, in the system prompt."""

from collections.abc import Sequence

from ....schemas.decisions import GuidanceChosen
from ....schemas.facts import Skill
from ....schemas.parts import SkillGuidance
from ..kinds import Guidance, OpenStep, RunView
from ..values import Group


def active_skills(skills: Sequence[Skill], actor: str) -> GuidanceChosen | None:
    ids = [skill.id for skill in skills]
    versions = [skill.version for skill in skills]
    text = "\n\n".join(skill.text for skill in skills)
    return GuidanceChosen(actor=actor, skills=ids, skill_versions=versions, text=text) if skills else None


class ActiveSkills(Guidance[SkillGuidance]):
    """Shows every rollout all the active skills, oldest first."""

    actor = "active-skills v1"
    shows_skills = True

    def choose(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> list[GuidanceChosen]:
        chosen = active_skills(step.skills, self.actor)
        return [chosen] if chosen and len(step.batches) == 1 else []
