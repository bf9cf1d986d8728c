"""The events that bring a pair into the pool."""

from collections.abc import Collection
from itertools import count
from typing import Any

from ...schemas.decisions import RubricDecided, SkillDecided
from ...schemas.event import Event
from ...schemas.facts import Skill
from ...schemas.pair import Pair


def unused_id(wanted: str, taken: Collection[str]) -> str:
    return wanted if wanted not in taken else next(id_ for n in count(2) if (id_ := f"{wanted}-{n}") not in taken)


def skill_id(rubric: str) -> str:
    return f"{rubric}/skill"


def write_skill(rubric: str, version: int, text: str, actor: str, cause: str) -> list[Event]:
    skill, action = skill_id(rubric), "add" if version == 1 else "revise"
    return [
        Skill(id=skill, version=version, text=text, rubric=rubric, actor=actor),
        SkillDecided(actor=actor, skill=skill, version=version, action=action, rubric=rubric, cause=cause),
    ]


def add_pair(pair: Pair, id_: str, actor: str, cause: str, evidence: dict[str, Any]) -> list[Event]:
    return [
        pair.as_rubric(id=id_, actor=actor),
        RubricDecided(actor=actor, rubric=id_, version=1, action="add", cause=cause, evidence=evidence),
        *(write_skill(id_, 1, pair.skill, actor, cause) if pair.skill else []),
    ]
