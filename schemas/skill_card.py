"""Skills that belong to no rubric: plain text, or a library's card, which the policy is shown as compact JSON."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationError

from .errors import BadInput
from .pair import SKILL_SUFFIX
from .validation import validated
from .values import Frozen, Name, Text, is_list, is_mapping, to_json

_LONGEST = {"skill_name": 40, "problem_type": None, "key_insight": 160, "check": 100}
_LONGEST_STEP = 100
_FEWEST_STEPS = 2
_MOST_STEPS = 3
_LONGEST_CARD = 350


def _unpaired(id_: str) -> str:
    if id_.endswith(SKILL_SUFFIX):
        raise ValueError(f"only the skill of a rubric has an id that ends in {SKILL_SUFFIX}")
    return id_


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("should not be blank")
    return text


class SkillCard(Frozen):
    """A skill in the structured form that a library keeps."""

    skill_name: Annotated[str, Field(pattern=r"^\w+$", max_length=200)]
    problem_type: Text = ""
    key_insight: Annotated[Text, Field(min_length=1)]
    method: list[Text] = Field(default_factory=list)
    check: Text = ""

    @property
    def text(self) -> str:
        return to_json(self.model_dump())


class LoneSkill(Frozen):
    """A skill that belongs to no rubric, as a file or a person gives it."""

    id: Annotated[Name, AfterValidator(_unpaired)]
    text: Annotated[Text, AfterValidator(_not_blank)]
    active: bool = True
    in_library: bool = Field(default=False, exclude=True)  # A card is, whatever the run's lifecycle.


def _stripped(value: object) -> str:
    return value.strip() if isinstance(value, str) else ""


def trimmed_card(item: Mapping[str, Any]) -> SkillCard | None:
    """What a model wrote, with long fields and extra steps cut. None if it still will not do."""
    texts = {name: _stripped(item.get(name)) for name in _LONGEST}
    texts["skill_name"] = "_".join(re.findall(r"[a-z0-9]+", texts["skill_name"].lower()))
    texts = {name: text[: _LONGEST[name]] for name, text in texts.items()}
    method = item.get("method")
    listed = [_stripped(step) for step in method] if is_list(method) else []
    steps = [step[:_LONGEST_STEP] for step in listed if step][:_MOST_STEPS]
    is_whole = texts["skill_name"] and texts["key_insight"] and len(steps) >= _FEWEST_STEPS
    fits = sum(map(len, [*texts.values(), *steps])) <= _LONGEST_CARD
    return SkillCard(method=steps, **texts) if is_whole and fits else None


def card_of(text: str) -> SkillCard | None:
    """The card that a skill's text is, if it is one."""
    try:
        return SkillCard.model_validate_json(text)
    except ValidationError:
        return None


def _lone_skill(row: LoneSkill | SkillCard | Mapping[str, Any], where: str) -> LoneSkill:
    if isinstance(row, LoneSkill) or (is_mapping(row) and row.keys() & {"id", "text"}):
        return validated(LoneSkill, row, where)
    card = validated(SkillCard, row, where)
    return LoneSkill(id=card.skill_name, text=card.text, in_library=True)


def skill_list(rows: Iterable[LoneSkill | SkillCard | Mapping[str, Any]], where: str) -> list[LoneSkill]:
    skills: dict[str, LoneSkill] = {}
    for number, row in enumerate(rows, 1):
        skill = _lone_skill(row, f"{where}, skill {number}")
        if skills.setdefault(skill.id, skill) is not skill:
            raise BadInput(f"{where}, skill {number}: the name {skill.id!r} is used twice.")
    return list(skills.values())
