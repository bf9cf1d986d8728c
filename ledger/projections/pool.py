"""The pool of rubrics and skills, as a fold over their wordings and decisions."""

from dataclasses import dataclass, field

from ...schemas.decisions import RubricDecided, SkillDecided
from ...schemas.event import Event
from ...schemas.facts import Rubric, Skill
from ...schemas.values import CONFIG_ACTOR, is_person
from ..rules.view import Pool, PoolRubric, PoolSkill

POOL_EVENTS = (Rubric, Skill, RubricDecided, SkillDecided)
_RUBRIC_STATUS = {"retire": "retired", "reinstate": "active"}
_SKILL_STATUS = {"activate": "active", "hide": "hidden", "delete": "deleted"}
_STATUS_IN = {"cache": "active", "reservoir": "hidden", None: "deleted"}


@dataclass
class PoolFold(Pool):
    skill_wordings: dict[tuple[str, int], Skill] = field(default_factory=dict)
    configured: dict[tuple[str, str], Rubric | Skill] = field(default_factory=dict)  # As a config last gave them.
    overridden: set[tuple[int, str]] = field(default_factory=set)  # Commit and subject.
    _last_edits: dict[str, int] = field(default_factory=dict)

    def apply(self, event: Event, commit: int) -> None:
        if isinstance(event, Rubric | Skill):
            self._take_wording(event)
        elif isinstance(event, RubricDecided) and self._stands(event, commit, event.rubric):
            self._decide_rubric(event)
        elif isinstance(event, SkillDecided) and self._stands(event, commit, event.skill, event.rubric):
            self._decide_skill(event)

    def _take_wording(self, event: Rubric | Skill) -> None:
        if isinstance(event, Rubric):
            self.wordings[event.id, event.version] = event
        else:
            self.skill_wordings[event.id, event.version] = event
        if event.actor == CONFIG_ACTOR:
            self.configured[event.tag, event.id] = event

    def _stands(
        self, decision: RubricDecided | SkillDecided, commit: int, subject: str, pair: str | None = None
    ) -> bool:
        """A person overrides a rule that had not yet seen what they decided."""
        if is_person(decision.actor):
            self._last_edits[subject] = commit
        elif max(self._last_edits.get(subject, 0), self._last_edits.get(pair or "", 0)) > decision.basis:
            self.overridden.add((commit, subject))
            return False
        return True

    def _decide_rubric(self, decision: RubricDecided) -> None:
        wording, rubric = self.wordings.get((decision.rubric, decision.version)), self.rubrics.get(decision.rubric)
        if decision.action == "add" and wording:
            self.rubrics[decision.rubric] = PoolRubric(wording, decision.actor)
        elif rubric:  # A person's decision can outlive the branch that added its subject.
            if status := _RUBRIC_STATUS.get(decision.action):
                rubric.status, rubric.status_by = status, decision.actor
            if decision.action == "revise" and wording:
                rubric.wording = wording

    def _decide_skill(self, decision: SkillDecided) -> None:
        wording, skill = self.skill_wordings.get((decision.skill, decision.version)), self.skills.get(decision.skill)
        if decision.action == "add" and wording:
            self.skills[decision.skill] = PoolSkill(wording)
            if wording.rubric in self.rubrics:
                self.rubrics[wording.rubric].skill = decision.skill
        elif skill:
            skill.status = _SKILL_STATUS.get(decision.action, skill.status)
            if decision.action == "revise" and wording:
                skill.wording = wording
        if decision.utility is not None and (skill := self.skills.get(decision.skill)):
            skill.tier, skill.utility, skill.uses = decision.tier, decision.utility, decision.uses or 0
            skill.status = _STATUS_IN[decision.tier]
