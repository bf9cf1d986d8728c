"""A skill of a library: a few short fields, shown to the policy as compact JSON."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field

from .errors import BadInput
from .validation import validated
from .values import Frozen, Text, to_json

_LONGEST = {"skill_name": 40, "problem_type": None, "key_insight": 160, "check": 100}
_LONGEST_STEP, _FEWEST_STEPS, _MOST_STEPS, _MOST_IN_ALL = 100, 2, 3, 350


class SkillCard(Frozen):
    skill_name: Annotated[str, Field(pattern=r"^\w+$", max_length=200)]
    problem_type: Text = ""
    key_insight: Annotated[Text, Field(min_length=1)]
    method: list[Text] = Field(default_factory=list)
    check: Text = ""

    @property
    def text(self) -> str:
        return to_json(self.model_dump())


def trimmed_card(item: Mapping[str, Any]) -> SkillCard | None:
    """What a model wrote, with long fields and extra steps cut. None if it still will not do."""
    texts = {name: value.strip() if isinstance(value := item.get(name), str) else "" for name in _LONGEST}
    texts["skill_name"] = "_".join(re.findall(r"[a-z0-9]+", texts["skill_name"].lower()))
    texts = {name: text[: _LONGEST[name]] for name, text in texts.items()}
    listed = method if isinstance(method := item.get("method"), list) else []
    steps = [step.strip()[:_LONGEST_STEP] for step in listed if isinstance(step, str) and step.strip()][:_MOST_STEPS]
    is_whole = texts["skill_name"] and texts["key_insight"] and len(steps) >= _FEWEST_STEPS
    fits = sum(map(len, [*texts.values(), *steps])) <= _MOST_IN_ALL
    return SkillCard(method=steps, **texts) if is_whole and fits else None


def card_list(rows: Iterable[SkillCard | Mapping[str, Any]], where: str) -> list[SkillCard]:
    cards: dict[str, SkillCard] = {}
    for number, row in enumerate(rows, 1):
        card = validated(SkillCard, row, f"{where}, skill {number}")
        if cards.setdefault(card.skill_name, card) is not card:
            raise BadInput(f"{where}, skill {number}: the name {card.skill_name!r} is used twice.")
    return list(cards.values())
