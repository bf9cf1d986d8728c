"""The seven kinds of part. Each hook is a pure function of the view, and by default does nothing."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...schemas.decisions import Decision, GateDecided, GuidanceChosen
from ...schemas.event import Event
from ...schemas.facts import SkillsScored
from ...schemas.values import Role
from .needs import Need, Scores
from .numbers import exact
from .values import Group, OpenStep, Outcomes, RubricKey, RunView

S = TypeVar("S")
Floats = NDArray[np.float64]
SkillUse = Literal["shown", "distilled"]
# What a run must be given for a part to work. The last four are methods of its reflector.
Requirement = Literal[
    "task reward",
    "task rubrics",
    "shared rubrics",
    "some rubrics",
    "rubrics or task reward",
    "judge",
    "teacher",
    "scorer",
    "generator",
    "contrast",
    "elicit",
    "merge",
    "coach",
]


class Rule(Generic[S]):
    actor = ""
    shows_skills = False  # Whether a guidance or a gate makes use of the active skills.
    counts_rubrics: Literal["equally", "by weight"] | None = None  # How verdicts enter a reward or an advantage.

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    def requires(self) -> Collection[Requirement]:
        return ()

    def remember(self, view: RunView, step: OpenStep) -> Any:
        """A sampler's or a guidance's memory after a judged step, which the view then holds under `actor`."""
        return None


class Draw(NamedTuple):
    """What a sampler is asked for. `taken` are the tasks of the step's earlier rounds, of which there were `refill`."""

    tasks: Sequence[str]
    size: int
    role: Role = "policy"
    refill: int = 0
    taken: Sequence[str] = ()

    @property
    def untaken(self) -> Sequence[str]:
        """Once all are taken, any may come again."""
        taken = set(self.taken)
        return [task for task in self.tasks if task not in taken] or self.tasks

    @property
    def purpose(self) -> str:
        return f"batch/{self.refill}" if self.refill else "batch"


class Pick(NamedTuple):
    task: str
    path: str
    probability: float


class Selection(NamedTuple):
    picks: list[Pick]
    evidence: dict[str, Any]


class Sampler(Rule[S]):
    def select(self, view: RunView, draw: Draw) -> Selection:
        raise NotImplementedError

    def close(self, view: RunView, step: OpenStep, retired: Collection[str], policy_version: int) -> list[Decision]:
        return []


class Turn(NamedTuple):
    """Whose step it is, how many that role has had since it took over, and its batch if not `rollout.batch`."""

    role: Role = "policy"
    steps_in_role: int | None = None
    batch: int | None = None


class Lifecycle(Rule[S]):
    reads_diagnoses = False

    @property
    def window(self) -> int:
        """How many steps' facts it may look back on."""
        return 1

    def closes_window(self, step: int) -> bool:
        return True

    def turn(self, step: int) -> Turn:
        return Turn()

    def before_judging(self, view: RunView, step: OpenStep) -> Need | None:
        return None

    def before_update(self, view: RunView, step: OpenStep) -> Need | None:
        return None

    def after_update(self, view: RunView, step: OpenStep) -> Need | None:
        return None

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        return []


class Guidance(Rule[S]):
    def choose(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> list[GuidanceChosen]:
        """Recorded with the batch that these groups were selected in."""
        return []

    def needs(self, view: RunView, step: OpenStep) -> Need | None:
        """For a choice that has to wait for a model's answer."""
        return None

    def scores_to_evaluate(self, view: RunView, tasks: Sequence[str]) -> Scores | None:
        return None

    def in_evaluation(self, view: RunView, scored: SkillsScored) -> GuidanceChosen | None:
        return None


class Gate(Rule[S]):
    @property
    def oversample(self) -> int:
        """How many times `rollout.batch` tasks a round selects."""
        return 1

    def wants_more(self, view: RunView, step: OpenStep) -> bool:
        """Whether to select another round of tasks."""
        return False

    def needs(self, view: RunView, step: OpenStep) -> Need | None:
        return None

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        """A group with no decision is kept."""
        return []


class Earning(NamedTuple):
    """A rollout's reward as an exact fraction, and what it is made of."""

    value: Fraction
    parts: Mapping[str, Any] | None = None


class Reward(Rule[S]):
    """By default, the environment's."""

    @property
    def requires(self) -> Collection[Requirement]:
        return ("task reward",)

    def needs(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> Need | None:
        return None

    def earned(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> dict[str, Earning]:
        """By rollout, for judged groups of one split. One that is left out has no reward."""
        rewards = ((id_, view.attempts(step.number, g.split)[id_].reward) for g in groups for id_ in g.rollouts)
        return {id_: Earning(exact(reward)) for id_, reward in rewards if reward is not None}

    def shape(self, rewards: Sequence[float], lengths: Sequence[int]) -> list[float]:
        """For one group, after the gate has seen the rewards as they were earned."""
        return list(rewards)


class Advantage(Rule[S]):
    def assign(
        self, rewards: Sequence[float], outcomes: Sequence[Outcomes], rubrics: Sequence[RubricKey]
    ) -> list[float]:
        raise NotImplementedError


class BatchSize(NamedTuple):
    """Over all workers."""

    rollouts: int
    generated_tokens: int


class LossShare(NamedTuple):
    """One rollout's part of the batch's loss, and its gradient for each generated token."""

    value: float
    gradient: Floats


class Loss(Rule[S]):
    @property
    def needs_reference(self) -> bool:
        return False

    def share(
        self, now: Floats, sampled: Floats, reference: Floats | None, advantage: float | Floats, batch: BatchSize
    ) -> LossShare:
        """With distillation, each token has an advantage of its own."""
        raise NotImplementedError
