"""What the policy is told besides its task."""

from dataclasses import dataclass
from typing import Protocol

from ...schemas.decisions import GuidanceChosen
from ...schemas.parts import Off, SkillGuidance
from .view import RunView


class Guidance(Protocol):
    def choose(self, view: RunView) -> list[GuidanceChosen]: ...


@dataclass
class Unguided:
    settings: Off

    def choose(self, view: RunView) -> list[GuidanceChosen]:
        return []


@dataclass
class ActiveSkills:
    """Shows every rollout all the active skills, oldest first."""

    settings: SkillGuidance
    actor = "active-skills v1"

    def choose(self, view: RunView) -> list[GuidanceChosen]:
        skills = [skill.wording for skill in view.pool.skills.values() if skill.status == "active"]
        if not skills:
            return []
        ids, versions = [skill.id for skill in skills], [skill.version for skill in skills]
        text = "\n\n".join(skill.text for skill in skills)
        return [GuidanceChosen(actor=self.actor, skills=ids, skill_versions=versions, text=text)]
