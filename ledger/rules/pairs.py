"""The events that bring rubrics and skills into the pool, and change them there."""

import re
from collections.abc import Collection, Mapping
from itertools import chain, count
from typing import Any

from pydantic import ValidationError

from ...schemas.decisions import RubricDecided, SkillDecided
from ...schemas.event import Event
from ...schemas.facts import Skill
from ...schemas.pair import SKILL_SUFFIX, Pair
from ...schemas.skill_card import LoneSkill
from .values import Pool, PoolSkill

_PROPOSED = ("title", "criterion", "description", "weight")
_HEAVIEST = 1000
_SKILL_ACTIONS = {"activate": "activate", "hide": "hide", "retire": "delete", "reinstate": "hide"}


def plain(text: str) -> str:
    """The text without differences of case and spacing, for deduplicating criteria."""
    return " ".join(text.casefold().split())


def id_from(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.casefold()))[:60]


def proposed_pair(item: Mapping[str, Any]) -> Pair | None:
    """A model's criterion for one task, or None if it is not one."""
    try:
        pair = Pair.model_validate({name: item[name] for name in _PROPOSED if item.get(name) is not None})
    except ValidationError:
        return None
    return pair if pair.criterion.strip() and abs(pair.weight) <= _HEAVIEST else None


def unused_id(wanted: str, taken: Collection[str]) -> str:
    """`wanted`, with the first number after it that makes it free if it is taken."""
    candidates = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
    return next(id_ for id_ in candidates if id_ not in taken)


def skill_id(rubric: str) -> str:
    return rubric + SKILL_SUFFIX


def write_skill(rubric: str, version: int, text: str, actor: str, cause: str | None) -> list[Event]:
    """The events that give a rubric its skill, or a new version of it."""
    skill = skill_id(rubric)
    action = "add" if version == 1 else "revise"
    return [
        Skill(id=skill, version=version, text=text, rubric=rubric, actor=actor),
        SkillDecided(actor=actor, skill=skill, version=version, action=action, rubric=rubric, cause=cause),
    ]


def add_pair(
    pair: Pair, id_: str, actor: str, cause: str | None, evidence: dict[str, Any], version: int = 1
) -> list[Event]:
    """The events that add a rubric, with its skill if it has one."""
    return [
        pair.as_rubric(id=id_, version=version, actor=actor),
        RubricDecided(actor=actor, rubric=id_, version=version, action="add", cause=cause, evidence=evidence),
        *(write_skill(id_, 1, pair.skill, actor, cause) if pair.skill else []),
    ]


def first_showing(pair: Pair, actor: str, cause: str | None) -> list[Event]:
    """Activates a new pair's skill, if its file says that it is shown from the start."""
    if not (pair.skill and pair.skill_active):
        return []
    id_ = pair.full_id
    return [SkillDecided(actor=actor, action="activate", cause=cause, skill=skill_id(id_), version=1, rubric=id_)]


def turn_pair(pool: Pool, id_: str, action: str, actor: str, cause: str | None) -> list[Event]:
    """The events that "retire" or "reinstate" a rubric, as `action` says, and its skill with it."""
    rubric = pool.rubrics[id_]
    decision = RubricDecided(actor=actor, rubric=id_, version=rubric.key[1], action=action, cause=cause)
    return [decision, *follow_rubric(pool, decision)]


def follow_rubric(pool: Pool, decision: RubricDecided) -> list[SkillDecided]:
    """What a decision on a rubric means for the status of its skill."""
    skill = pool.skills.get(pool.rubrics[decision.rubric].skill or "")
    action = _SKILL_ACTIONS.get(decision.action)
    if skill is None or action is None:
        return []
    followed = SkillDecided(
        actor=decision.actor,
        action=action,
        cause=decision.cause,
        skill=skill.wording.id,
        version=skill.wording.version,
        rubric=decision.rubric,
    )
    return [followed]


def add_skill(skill: LoneSkill, version: int, actor: str, cause: str | None, *, has_library: bool) -> list[Event]:
    """The events that add a skill which has no rubric."""
    wording = Skill(id=skill.id, version=version, text=skill.text, actor=actor)
    added = SkillDecided(actor=actor, skill=skill.id, version=version, action="add", cause=cause)
    if has_library or skill.in_library:
        standing = {"tier": "cache" if skill.active else "reservoir", "utility": 0.0, "uses": 0}
        return [wording, added.model_copy(update=standing)]
    if skill.active:
        return [wording, added, added.model_copy(update={"action": "activate"})]
    return [wording, added]


def reword_skill(skill: PoolSkill, text: str, actor: str, cause: str | None) -> list[Event]:
    old = skill.wording
    return [
        Skill(id=old.id, version=old.version + 1, text=text, rubric=old.rubric, actor=actor),
        SkillDecided(actor=actor, skill=old.id, version=old.version + 1, action="revise", cause=cause),
    ]
