"""The pool of rubrics and skills, as a fold over their wordings and decisions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...schemas.decisions import RubricDecided, SkillDecided
from ...schemas.event import Event
from ...schemas.facts import Rubric, Skill
from ...schemas.pair import WORDING
from ...schemas.values import CONFIG_ACTOR, is_person, is_rule
from ..rules.pairs import skill_id
from ..rules.values import Pool, PoolRubric, PoolSkill

POOL_EVENTS = (Rubric, Skill, RubricDecided, SkillDecided)
_RUBRIC_STATUS = {"retire": "retired", "reinstate": "active"}
_SKILL_STATUS = {"activate": "active", "hide": "hidden", "delete": "deleted"}
_STATUS_IN = {"cache": "active", "reservoir": "hidden", None: "deleted"}
ADOPTED = "known_from_verdicts"  # In the evidence of a person's first decision on a rubric that no decision added.


def subject_of(decision: RubricDecided | SkillDecided) -> str:
    return decision.skill if isinstance(decision, SkillDecided) else decision.rubric


class _Edit(NamedTuple):
    commit: int
    branch: int
    step: int


def first_names(rubrics: Sequence[PoolRubric]) -> dict[str, str]:
    """The id that each rubric was proposed under, by which judges in code know it, unless two would share that."""
    wordings = [rubric.wording for rubric in rubrics]
    names = {one.id: "/".join(filter(None, (one.task, one.origin))) if one.origin else one.id for one in wordings}
    uses = Counter(names.values())
    return {id_: name if uses[name] == 1 else id_ for id_, name in names.items()}


def version_reading_as(pool: Pool, wording: Rubric, versions: Iterable[int]) -> int | None:
    """The first of these versions of a rubric that is recorded in this wording, and for the same task."""
    for version in versions:
        recorded = pool.wordings.get((wording.id, version))
        if recorded and all(getattr(recorded, name) == getattr(wording, name) for name in (*WORDING, "task")):
            return version
    return None


def retag(wording: Rubric, tags: list[str], actor: str) -> list[Event]:
    """The event that gives a rubric other tags: the same version again. Giving none leaves them as they are."""
    if not tags or tags == wording.tags:
        return []
    # A rule's event would be taken for a new rubric of the open step, and a person's wording yields only to a person's.
    author = actor if is_rule(wording.actor) else wording.actor
    return [wording.model_copy(update={"tags": tags, "actor": author, "time": None})]


@dataclass
class PoolFold(Pool):
    """The pool, kept up by applying events in the log's order."""

    skill_wordings: dict[tuple[str, int], Skill] = field(default_factory=dict)
    configured: dict[tuple[str, str], Rubric | Skill] = field(default_factory=dict)  # As a config last gave them.
    overridden: set[tuple[int, str]] = field(default_factory=set)  # Commit and subject.
    _last_edits: dict[tuple[str, str], _Edit] = field(default_factory=dict)

    def apply(self, event: Event, commit: int) -> None:
        if isinstance(event, Rubric | Skill):
            self._take_wording(event)
        elif isinstance(event, RubricDecided) and self._stands(event, commit):
            self._decide_rubric(event)
        elif isinstance(event, SkillDecided) and self._stands(event, commit):
            self._decide_skill(event)

    def adopt(self, id_: str, version: int) -> PoolRubric:
        """Take in a rubric of a recorded or imported run, where verdicts name rubrics that nobody added."""
        wording = self.wordings.get((id_, version)) or Rubric(id=id_, version=version)
        skill = skill_id(id_) if skill_id(id_) in self.skills else None
        return self.rubrics.setdefault(id_, PoolRubric(wording, "", skill=skill))

    def is_overridden(self, decision: RubricDecided | SkillDecided) -> bool:
        """Whether a person decided on this subject unseen by the decision's author, or during the rule's step."""
        edit = self._last_edits.get(self._pair_of(decision))
        if edit is None or is_person(decision.actor):
            return False
        was_open = is_rule(decision.actor) and edit.branch == decision.branch and edit.step >= decision.step
        return edit.commit > decision.basis or was_open

    def _take_wording(self, event: Rubric | Skill) -> None:
        known: dict[tuple[str, int], Any] = self.wordings if isinstance(event, Rubric) else self.skill_wordings
        rival = known.get((event.id, event.version))
        if rival is None or is_person(event.actor) or not is_person(rival.actor):
            known[event.id, event.version] = event
        pooled = self.rubrics.get(event.id)
        if isinstance(event, Rubric) and event.tags and pooled and pooled.wording.version == event.version:
            pooled.wording = pooled.wording.model_copy(update={"tags": event.tags})

    def _pair_of(self, decision: RubricDecided | SkillDecided) -> tuple[str, str]:
        """A decision's subject. A rubric and its skill are one, or a race could retire the one and show the other."""
        if isinstance(decision, RubricDecided):
            return Rubric.tag, decision.rubric
        rubric = decision.rubric or getattr(self.skill_wordings.get((decision.skill, decision.version)), "rubric", None)
        return (Rubric.tag, rubric) if rubric else (Skill.tag, decision.skill)

    def _stands(self, decision: RubricDecided | SkillDecided, commit: int) -> bool:
        if is_person(decision.actor):
            self._last_edits[self._pair_of(decision)] = _Edit(commit, decision.branch, decision.step)
        elif self.is_overridden(decision):
            self.overridden.add((commit, subject_of(decision)))
            return False
        elif decision.actor == CONFIG_ACTOR and decision.action in ("add", "revise"):
            # Only now, so that a change which a person overrode is made again at the next resume.
            known = self.wordings if isinstance(decision, RubricDecided) else self.skill_wordings
            if wording := known.get((subject_of(decision), decision.version)):
                self.configured[wording.tag, wording.id] = wording
        return True

    def _decide_rubric(self, decision: RubricDecided) -> None:
        wording = self.wordings.get((decision.rubric, decision.version))
        rubric = self.rubrics.get(decision.rubric)
        if rubric is None and decision.evidence.get(ADOPTED):
            rubric = self.adopt(decision.rubric, decision.version)
        if decision.action == "add" and wording:
            self.rubrics[decision.rubric] = PoolRubric(wording, decision.actor)
        elif rubric:  # A person's decision can outlive the branch that added its subject.
            if status := _RUBRIC_STATUS.get(decision.action):
                rubric.status = status
                rubric.status_by = decision.actor
            if decision.action == "revise" and wording:
                rubric.wording = wording

    def _decide_skill(self, decision: SkillDecided) -> None:
        wording = self.skill_wordings.get((decision.skill, decision.version))
        skill = self.skills.get(decision.skill)
        if decision.action == "add" and wording:
            self.skills[decision.skill] = PoolSkill(wording)
            if wording.rubric in self.rubrics:
                self.rubrics[wording.rubric].skill = decision.skill
        elif skill:
            skill.status = _SKILL_STATUS.get(decision.action, skill.status)
            if decision.action == "revise" and wording:
                skill.wording = wording
        if decision.utility is not None and (skill := self.skills.get(decision.skill)):
            skill.tier = decision.tier
            skill.utility = decision.utility
            skill.uses = decision.uses or 0
            skill.status = _STATUS_IN[decision.tier]
