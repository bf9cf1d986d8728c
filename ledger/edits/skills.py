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
from .transaction import EditTransaction, require_unrevised


def _checked_text(text: str | None) -> str:
    if not isinstance(text, str) or not text.strip():
        raise BadInput("A skill needs the words that the policy is shown. Give them with --text.")
    return clean_text(text)


def _kept(edit: EditTransaction, id_: str) -> PoolSkill:
    """The pool's skill of this id or rubric, unless it was deleted."""
    skill = edit.pool.skills.get(id_) or edit.pool.skills.get(skill_id(id_))
    if skill is None:
        if id_.removesuffix(SKILL_SUFFIX) in edit.pool.rubrics:
            raise BadInput(f"The rubric {id_.removesuffix(SKILL_SUFFIX)!r} has no skill. Use skill add.")
        require_known(edit.scope, "skill", id_, ("skills", "id"))
        raise BadInput(f"The skill {id_!r} is not in the pool of run {edit.scope.name!r}. Use skill add.")
    if skill.status == "deleted":
        fix = f"Reinstate its rubric {skill.wording.rubric!r} first" if skill.wording.rubric else "Use skill add"
        raise BadInput(f"The skill {skill.wording.id!r} was deleted. {fix}.")
    return skill


def _note_if_unshown(edit: EditTransaction) -> None:
    from ..rules.parts import Parts  # It imports every rule, which a report can do without.

    settings = edit.settings
    is_own = settings is not None and any(isinstance(part, OwnPart) for part in (settings.guidance, settings.gate))
    if not is_own and not (settings and Parts(settings).use_of_skills):
        edit.note("No part of this run shows skills, so the policy will not see it.")


def _add_to_rubric(edit: EditTransaction, rubric: str, text: str, *, active: bool) -> list[Event]:
    if rubrics.active(edit, rubric).skill or skill_id(rubric) in edit.pool.skills:
        raise BadInput(f"The rubric {rubric!r} already has a skill. Use skill revise.")
    added = SkillDecided(actor=edit.actor, skill=skill_id(rubric), version=1, action="add")
    wording = Skill(id=added.skill, text=text, rubric=rubric, actor=edit.actor)
    return [wording, added, added.model_copy(update={"action": "activate"})] if active else [wording, added]


def add(edit: EditTransaction, id_: str, text: str | None, *, active: bool) -> list[Event]:
    text = _checked_text(text)
    rubric = id_.removesuffix(SKILL_SUFFIX)
    known = edit.pool.skills.get(id_)
    if active:
        _note_if_unshown(edit)
    if rubric != id_ or rubric in edit.pool.rubrics or (known is None and rubric in edit.newest_versions):
        return _add_to_rubric(edit, rubric, text, active=active)
    if known and known.status != "deleted":
        raise BadInput(f"Run {edit.scope.name!r} already has the skill {id_!r}. Use skill revise, or another id.")
    if id_ != id_.strip() or not id_.isprintable():
        raise BadInput(f"A skill's id is printable text with no space at either end, and {id_!r:.80} is not.")
    skill = validated(LoneSkill, {"id": id_, "text": text, "active": active}, "The skill")
    has_library = edit.settings is not None and edit.settings.lifecycle.keeps_skill_library
    return add_skill(skill, known.wording.version + 1 if known else 1, edit.actor, None, has_library=has_library)


def revise(edit: EditTransaction, id_: str, text: str | None, if_version: int | None = None) -> list[Event]:
    skill = _kept(edit, id_)
    require_unrevised(skill.wording.id, skill.wording.version, if_version)
    text = _checked_text(text)
    if text == skill.wording.text:
        raise BadInput(f"The skill {skill.wording.id!r} already has these words.")
    return reword_skill(skill, text, edit.actor, None)


def set_shown(edit: EditTransaction, id_: str, *, shown: bool) -> list[Event]:
    """Activates or hides a skill. In a library, that is a move between the cache and the reservoir."""
    skill = _kept(edit, id_)
    if (skill.status == "active") == shown:
        raise BadInput(f"The skill {skill.wording.id!r} is already {skill.status}.")
    if shown:
        _note_if_unshown(edit)
    fields = {"skill": skill.wording.id, "version": skill.wording.version, "action": "activate" if shown else "hide"}
    if skill.tier:
        fields |= {"tier": "cache" if shown else "reservoir", "utility": skill.utility, "uses": skill.uses}
    return [SkillDecided.model_validate(fields | {"actor": edit.actor})]
