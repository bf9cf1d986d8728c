"""The simulated tasks, and the behaviours that they call for. All of it follows from the seed."""

import tomllib
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from ...schemas.calls import RolloutRequest
from ...schemas.facts import Rollout, Task
from ...schemas.pair import Pair
from ...schemas.values import Message, to_json

_ACTIONS = ("parse", "convert", "repair", "query", "deploy", "profile", "summarise", "migrate", "test")
_OBJECTS = ("tables", "logs", "configs", "services", "documents", "images", "schemas", "packages", "archives")
_ENVIRONMENTS = ("shell", "browser", "notebook")
_TASKS_PER_TYPE = 21
_AS_A_FAULT = "Fails at this: "


def _pair(id_: str, criterion: str, capability: str) -> Pair:
    habit = criterion[0].lower() + criterion[1:]
    skill = f"A good agent {habit}."
    refinements = [f"Before you finish, make sure that you are an agent that {habit}.", f"Rule: an agent {habit}."]
    return Pair(id=id_, criterion=f"{criterion}.", capability=capability, skill=skill, refinements=refinements)


def catalogue() -> list[Pair]:
    """A rubric and a skill for each behaviour in `behaviours.toml`."""
    by_capability = tomllib.loads(files(__package__ or "").joinpath("behaviours.toml").read_text("utf-8"))
    return [
        _pair(id_, criterion, capability)
        for capability, behaviours in by_capability.items()
        for id_, criterion in behaviours.items()
    ]


class Transcript(NamedTuple):
    """All that the simulated judge and learner get to see of a rollout: its text."""

    did: list[str]
    skipped: list[str]

    def text(self) -> str:
        return f"(simulated)\nDid: {' '.join(self.did)}\nSkipped: {' '.join(self.skipped)}"

    @staticmethod
    def of(rollout: Rollout) -> "Transcript":
        _, did, skipped = rollout.messages[-2]["content"].split("\n")
        return Transcript(did.split()[1:], skipped.split()[1:])


class World:
    def __init__(self, seed: int, tasks: int) -> None:
        self.pairs = catalogue()
        self.index = {pair.id: index for index, pair in enumerate(self.pairs)}
        wordings = ((pair.id, text) for pair in self.pairs for text in (pair.criterion, _AS_A_FAULT + pair.criterion))
        self.behaviour_of = {criterion: id_ for id_, criterion in wordings}
        count = len(self.pairs)
        random = np.random.RandomState(seed % 2**32)
        self.habit = random.uniform(-1.6, 1.5, count)  # Log-odds at the start.
        self.ease = random.uniform(0.5, 1.6, count)
        self.ceiling = np.where(random.random_sample(count) < 0.25, random.uniform(0.6, 0.9, count), 1.0)
        # Some situations only arise once the policy gets far enough into a task to meet them.
        self.arises_at = np.where(random.random_sample(count) < 0.35, -np.inf, random.uniform(0, 1.6, count))
        frequency = random.uniform(0.45, 0.95, count)

        names = [f"{action}-{thing}" for action, thing in zip(_ACTIONS * 9, np.repeat(_OBJECTS, 9), strict=True)]
        types = names[: max(3, tasks // _TASKS_PER_TYPE)]
        strain = random.normal(0, 0.4, (len(names), count))
        self.tasks: list[Task] = []
        self._examples: dict[str, str] = {}
        self.difficulty: dict[str, float] = {}
        self.calls_for: dict[str, np.ndarray] = {}
        self.strain: dict[str, np.ndarray] = {}
        for number in range(tasks):
            own = sorted(set(random.randint(len(types), size=random.randint(1, 3))))
            id_ = f"task-{number:04d}"
            kinds = [types[index] for index in own]
            prompt = f"Simulated task {number}: {' and '.join(kind.replace('-', ' the ') for kind in kinds)}."
            self.tasks.append(Task(id=id_, prompt=prompt, types=kinds, environment=_ENVIRONMENTS[own[0] % 3]))
            self._examples.update((kind, id_) for kind in kinds if kind not in self._examples)
            self.difficulty[id_] = random.normal(0.6, 0.8)
            self.calls_for[id_] = random.random_sample(count) < frequency
            self.strain[id_] = strain[own].mean(axis=0)

    def model_for(self, task: Task) -> str | None:
        """The task whose traits this one has: itself, or for a brief or a written task, the first of its type."""
        if task.id in self.calls_for:
            return task.id
        return self._examples.get(task.types[0]) if task.answer is not None and task.types else None

    def early(self, task: str) -> list[Pair]:
        """The behaviours that the task calls for from the start."""
        return [self.pairs[index] for index in np.flatnonzero(self.calls_for[task] & (self.arises_at < 0))]


def as_fault(pair: Pair) -> Pair:
    return Pair(id=f"never-{pair.id}", criterion=_AS_A_FAULT + pair.criterion, capability=pair.capability, weight=-1)


def as_card(pair: Pair) -> dict[str, Any]:
    name = pair.id.replace("-", "_")
    steps = ["Notice when it is called for.", "Do it."]
    return {"skill_name": name, "problem_type": pair.capability, "key_insight": pair.criterion, "method": steps}


def opening(request: RolloutRequest) -> list[Message]:
    system = [{"role": "system", "content": request.guidance}] if request.guidance else []
    return [*system, {"role": "user", "content": request.task.prompt}]


def tool_use(query: str) -> list[Message]:
    call = {"type": "function", "function": {"name": "search", "arguments": to_json({"query": query})}}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "(simulated)"}]
