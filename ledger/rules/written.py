"""A task as the Generator wrote it, and the events that make it one that can be played."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...schemas.facts import Task
from ...schemas.pair import Pair, expected_call
from ...schemas.parts import RolesReward
from .kinds import OpenStep
from .needs import WantedProposal


class Written(NamedTuple):
    """A task that the Generator wrote. It is grounded if its writer saw a tool's result and made its calls."""

    query: str = ""
    rubrics: tuple[str, ...] = ()
    calls: tuple[Mapping[str, Any], ...] = ()
    is_grounded: bool = False

    @property
    def is_well_formed(self) -> bool:
        return bool(self.query and self.rubrics)

    @property
    def fault(self) -> str | None:
        """Why it cannot be played, or None if it can."""
        if not self.is_well_formed:
            return "it has no query or no rubrics"
        return None if self.is_grounded else "it is not grounded in tool calls"

    def as_task(self, id_: str, brief: Task, rollout: str, actor: str) -> tuple[Task, list[Pair]]:
        """The task and its rubrics. It has the types, environment and data of the Generator's `brief`."""
        inherited = brief.model_dump(include={"types", "environment", "data"})
        task = Task(id=id_, prompt=self.query, answer="", parent=rollout, actor=actor, **inherited)
        pairs = [Pair(id=str(number), task=id_, criterion=text) for number, text in enumerate(self.rubrics, 1)]
        calls = (expected_call(id_, n, call["name"], call["arguments"]) for n, call in enumerate(self.calls, 1))
        return task, [*pairs, *calls]


def readings(rollouts: Iterable[str]) -> list[WantedProposal]:
    """Requests to parse the task out of each of these rollouts."""
    return [WantedProposal("task", id_, [id_]) for id_ in rollouts]


def written_by(step: OpenStep, rollout: str) -> Written:
    """The task that a Generator's rollout wrote. It is empty if none could be read from it."""
    items = step.items("task", rollout)
    if not items:
        return Written()
    item = items[0]
    settings = step.settings.reward if isinstance(step.settings.reward, RolesReward) else RolesReward()
    is_grounded = not settings.grounding or (item["saw_a_result"] and item["made_its_calls"])
    rubrics = tuple(item["rubrics"][: settings.max_rubrics])
    return Written(item["query"], rubrics, tuple(item["expected_tools"]), is_grounded)
