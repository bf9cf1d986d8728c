"""The events that bring a pair into the pool."""

import re
from collections.abc import Collection, Mapping
from itertools import count
from typing import Any

from pydantic import ValidationError

from ...schemas.decisions import RubricDecided, SkillDecided
from ...schemas.event import Event
from ...schemas.facts import Skill
from ...schemas.pair import Pair

_PROPOSED = ("title", "criterion", "description", "weight")
_HEAVIEST = 1000


def plain(text: str) -> str:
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
