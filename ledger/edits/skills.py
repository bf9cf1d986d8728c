"""A person's decisions on a skill, as events. A rubric's id stands for its skill."""

from ...schemas.decisions import SkillDecided
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import Skill
from ...schemas.pair import SKILL_SUFFIX
from ...schemas.parts import OwnPart
from ...schemas.skill_card import LoneSkill
from ...schemas.validation import validated
from ...schemas.values import clean_text
from ..reports.names import require_known
from ..rules.pairs import add_skill, reword_skill, skill_id
from ..rules.values import PoolSkill
from . import rubrics
from .transaction import Desk


def _checked_text(text: str | None) -> str:
    if not isinstance(text, str) or not text.strip():
        raise BadInput("A skill needs the words that the policy is shown. Give them with --text.")
    return clean_text(text)


def _kept(desk: Desk, id_: str) -> PoolSkill:
    skill = desk.pool.skills.get(id_) or desk.pool.skills.get(skill_id(id_))
    if skill is None:
        if id_.removesuffix(SKILL_SUFFIX) in desk.pool.rubrics:
            raise BadInput(f"The rubric {id_.removesuffix(SKILL_SUFFIX)!r} has no skill. Use skill add.")
        require_known(desk.scope, "skill", id_, ("skills", "id"))
        raise BadInput(f"The skill {id_!r} is not in the pool of run {desk.scope.name!r}. Use skill add.")
    if skill.status == "deleted":
        fix = f"Reinstate its rubric {skill.wording.rubric!r} first" if skill.wording.rubric else "Use skill add"
        raise BadInput(f"The skill {skill.wording.id!r} was deleted. {fix}.")
    return skill


def _note_if_unshown(desk: Desk) -> None:
    from ..rules.parts import Parts  # It imports every rule, which a report can do without.

    settings = desk.settings
    is_own = settings is not None and any(isinstance(part, OwnPart) for part in (settings.guidance, settings.gate))
    if not is_own and not (settings and Parts(settings).use_of_skills):
        desk.note("No part of this run shows skills, so the policy will not see it.")


def _add_to_rubric(desk: Desk, rubric: str, text: str, *, active: bool) -> list[Event]:
    if rubrics.active(desk, rubric).skill or skill_id(rubric) in desk.pool.skills:
        raise BadInput(f"The rubric {rubric!r} already has a skill. Use skill revise.")
    added = SkillDecided(actor=desk.actor, skill=skill_id(rubric), version=1, action="add")
    wording = Skill(id=added.skill, text=text, rubric=rubric, actor=desk.actor)
    return [wording, added, *[added.model_copy(update={"action": "activate"})] * active]


def add(desk: Desk, id_: str, text: str | None, *, active: bool) -> list[Event]:
    text, rubric, known = _checked_text(text), id_.removesuffix(SKILL_SUFFIX), desk.pool.skills.get(id_)
    if active:
        _note_if_unshown(desk)
    if rubric != id_ or rubric in desk.pool.rubrics or (known is None and rubric in desk.judged_versions):
        return _add_to_rubric(desk, rubric, text, active=active)
    if known and known.status != "deleted":
        raise BadInput(f"Run {desk.scope.name!r} already has the skill {id_!r}. Use skill revise, or another id.")
    if id_ != id_.strip() or not id_.isprintable():
        raise BadInput(f"A skill's id is printable text with no space at either end, and {id_!r:.80} is not.")
    skill = validated(LoneSkill, {"id": id_, "text": text, "active": active}, "The skill")
    has_library = desk.settings is not None and desk.settings.lifecycle.keeps_skill_library
    return add_skill(skill, known.wording.version + 1 if known else 1, desk.actor, None, has_library=has_library)


def revise(desk: Desk, id_: str, text: str | None) -> list[Event]:
    skill, text = _kept(desk, id_), _checked_text(text)
    if text == skill.wording.text:
        raise BadInput(f"The skill {skill.wording.id!r} already has these words.")
    return reword_skill(skill, text, desk.actor, None)


def set_shown(desk: Desk, id_: str, *, shown: bool) -> list[Event]:
    """In a library, that is a move between the cache and the reservoir."""
    skill = _kept(desk, id_)
    if (skill.status == "active") == shown:
        raise BadInput(f"The skill {skill.wording.id!r} is already {skill.status}.")
    if shown:
        _note_if_unshown(desk)
    fields = {"skill": skill.wording.id, "version": skill.wording.version, "action": "activate" if shown else "hide"}
    if skill.tier:
        fields |= {"tier": "cache" if shown else "reservoir", "utility": skill.utility, "uses": skill.uses}
    return [SkillDecided.model_validate(fields | {"actor": desk.actor})]
