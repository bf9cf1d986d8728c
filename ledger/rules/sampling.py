"""What every sampler gives, and the uniform one."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ...schemas.decisions import Decision
from ...schemas.parts import UniformSampler
from .chance import stream
from .view import OpenStep, RunView


class Pick(NamedTuple):
    task: str
    path: str
    probability: float


class Selection(NamedTuple):
    picks: list[Pick]
    evidence: dict[str, Any]


class Sampler(Protocol):
    actor: str

    def select(self, view: RunView) -> Selection: ...

    def remember(self, view: RunView, step: OpenStep) -> Any:
        """Its memory after a judged step, which the view then holds under `actor`."""
        ...

    def close(self, view: RunView, step: OpenStep, retired: Collection[str], policy_version: int) -> list[Decision]: ...


@dataclass
class Epoch:
    number: int = 0
    seen: set[str] = field(default_factory=set)


@dataclass
class Uniform:
    """Shuffles the tasks each epoch and takes the next ones."""

    settings: UniformSampler
    actor: str = "uniform-sampler v1"

    def select(self, view: RunView) -> Selection:
        tasks = sorted(view.task_pools["train"])
        epoch: Epoch = view.memories.get(self.actor) or Epoch()
        size = min(view.settings.rollout.batch, len(tasks))
        picks: list[Pick] = []
        for number in (epoch.number, epoch.number + 1):
            taken = epoch.seen if number == epoch.number else {pick.task for pick in picks}
            shuffled = (tasks[index] for index in stream(view.settings.seed, number, "epoch").permutation(len(tasks)))
            left = [task for task in shuffled if task not in taken]
            picks += [Pick(task, "uniform", 1 / (len(left) - n)) for n, task in enumerate(left[: size - len(picks)])]
        return Selection(picks, {"epoch": epoch.number})

    def remember(self, view: RunView, step: OpenStep) -> Epoch:
        epoch: Epoch = view.memories.get(self.actor) or Epoch()
        for task in step.batch.tasks:
            if task in epoch.seen:
                epoch = Epoch(epoch.number + 1)
            epoch.seen.add(task)
        return epoch

    def close(self, view: RunView, step: OpenStep, retired: Collection[str], policy_version: int) -> list[Decision]:
        return []
