"""The tasks, rubrics and skills that a user would have to bring, made up for whatever the run's parts require."""

from typing import NamedTuple

from ...ledger.rules.parts import Parts
from ...schemas.pair import Pair
from ...schemas.settings import Settings
from ...schemas.skill_card import LoneSkill, skill_list
from ...schemas.task_rows import TaskSet, task_set
from .world import World, as_card, as_fault

_OWN_RUBRICS = 4
_SHARED_RUBRICS = 9
_FIRST_SKILLS = 5


class Supplies(NamedTuple):
    tasks: TaskSet
    rubrics: list[Pair]
    skills: list[LoneSkill]


def _own_rubrics(world: World, task: str, number: int, *, signed: bool) -> list[Pair]:
    early = world.early(task) or world.pairs
    picks = (early[(number + n) % len(early)] for n in range(_OWN_RUBRICS))
    chosen = {pair.id: pair for pair in picks}
    return [
        (as_fault(pair) if signed and n == _OWN_RUBRICS - 1 else pair).model_copy(update={"task": task, "skill": ""})
        for n, pair in enumerate(chosen.values())
    ]


def supplies(world: World, settings: Settings) -> Supplies:
    parts = Parts(settings)
    rubrics = []
    required = parts.requirements
    if "task rubrics" in required or "task reward" not in required:
        for number, task in enumerate(world.tasks):
            rubrics += _own_rubrics(world, task.id, number, signed=parts.reward.counts_rubrics == "by weight")
    if "shared rubrics" in required:
        early = [pair for pair, level in zip(world.pairs, world.arises_at, strict=True) if level < 0]
        unpaired = (pair.model_copy(update={"skill": ""}) for pair in early[:_SHARED_RUBRICS])
        rubrics += [as_fault(pair) if number % 2 else pair for number, pair in enumerate(unpaired)]
    cards = map(as_card, world.pairs[::8][:_FIRST_SKILLS] if "scorer" in required else ())
    return Supplies(task_set(world.tasks, "tasks"), rubrics, skill_list(cards, "skills"))
