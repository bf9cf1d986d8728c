"""The base classes of the seven kinds of part, and the two views that their hooks are given.

A hook is a pure function of its arguments, and by default does nothing. The views and the parts refer to each other
(`step.parts.reward.earned(view, step, groups)`), so they share this module.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...schemas.decisions import AdvantagesAssigned, BatchSelected, Decision, GateDecided, GuidanceChosen
from ...schemas.event import Event
from ...schemas.facts import Proposal, Rubric, Skill, SkillsScored, Task
from ...schemas.parts import PART_KINDS
from ...schemas.settings import Settings
from ...schemas.values import Role, Split
from .counting import Opinion
from .needs import Need, Scores
from .numbers import exact
from .values import Attempt, Diagnosed, Group, Outcomes, Pool, RubricKey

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


@dataclass(kw_only=True)
class OpenStep:
    """A step under way: what has been recorded of it so far. A part reads it, and never changes it."""

    settings: Settings  # Those that its batch was selected under.
    parts: "StepParts"
    batches: list[BatchSelected]  # One for each round of tasks.
    groups: list[Group]
    wordings: dict[RubricKey, Rubric]  # Every rubric that it judges on.
    skills: list[Skill]  # Those that were active when it began, or with a lag when its turn came. Oldest first.
    scores: dict[str, SkillsScored]  # By task, the policy's likelihood of each skill.
    guidance: list[GuidanceChosen]
    drafts: set[str]  # Tasks that were written only to be probed.
    gates: list[GateDecided]
    advantages: AdvantagesAssigned | None
    proposals: dict[tuple[str, str | None], Proposal]  # By purpose and subject.
    policy_version: int = 0  # Of the weights that it updates, once its turn has come. Its `batch` has the sampler's.
    _rubrics_by_task: dict[str | None, list[Rubric]] = field(init=False, default_factory=dict[str | None, list[Rubric]])

    @property
    def batch(self) -> BatchSelected:
        """The first round of tasks, which is the only one unless a gate asked for more."""
        return self.batches[0]

    @property
    def number(self) -> int:
        """The step's number, from 1."""
        return self.batch.step

    @property
    def is_decided(self) -> bool:
        """Whether the gate or the advantages are recorded, so that no later verdict changes what it trains on."""
        return bool(self.gates or self.advantages)

    @property
    def steps_in_role(self) -> int:
        """How many steps its role has had before it in this turn."""
        return self.number - 1 if self.batch.steps_in_role is None else self.batch.steps_in_role

    @property
    def tasks(self) -> list[str]:
        """The task of each group, in order."""
        return [task for batch in self.batches for task in batch.tasks]

    @property
    def wanted_groups(self) -> int:
        """How many groups to train on. A gate that oversamples plays more."""
        return self.parts.lifecycle.turn(self.number).batch or self.settings.rollout.batch

    @property
    def shared_rubrics(self) -> list[Rubric]:
        """The rubrics that all its tasks are judged on."""
        return self._rubrics_by_task.get(None, [])

    def rubrics_of(self, group: Group) -> list[Rubric]:
        """The rubrics that a group is judged on: the shared ones, then its task's. Only the policy's are judged."""
        if group.role != "policy":
            return []
        return [*self.shared_rubrics, *self._rubrics_by_task.get(group.task, ())]

    def keys_of(self, group: Group) -> list[RubricKey]:
        """The id and version of each of the group's rubrics, by which verdicts are looked up."""
        return [(rubric.id, rubric.version) for rubric in self.rubrics_of(group)]

    def guidance_by_rollout(self) -> dict[str, GuidanceChosen]:
        """What each guided rollout is shown. The first choice for a rollout holds."""
        everyone = [id_ for group in self.groups for id_ in group.rollouts]
        return {
            id_: chosen
            for chosen in reversed(self.guidance)
            for id_ in (everyone if chosen.rollouts is None else chosen.rollouts)
        }

    def items(self, purpose: str, subject: str) -> list[dict[str, Any]]:
        """What a model proposed for this purpose and subject. Empty if it has not answered yet, or failed to."""
        proposal = self.proposals.get((purpose, subject))
        return proposal.items if proposal else []


class RunView(Protocol):
    """A run's state at one position in its log. A part reads it, and never changes it.

    It holds the rollouts and verdicts of the steps from `window_start` on, by rollout id. Probes are held for the
    open step alone, and held-out rollouts never. With a lag, later steps are under way too. A part must not read
    their rollouts or verdicts, which depend on timing.
    """

    tasks: dict[str, Task]
    task_pools: dict[str, list[str]]  # The ids of the "train", "eval" and "generator" tasks.
    memories: dict[str, Any]  # What each part's `remember` last returned, by its actor.
    finished_steps: int
    policy_version: int  # How many updates the weights have had.
    window_start: int  # The first step that no review has closed and that is still held.

    @property
    def open_step(self) -> OpenStep | None:
        """The next step to be trained, if its batch has been selected."""
        ...

    @property
    def open_steps(self) -> Sequence[OpenStep]:
        """All the steps that are selected and not finished, oldest first. Without a lag there is at most one."""
        ...

    @property
    def pool(self) -> Pool:
        """The rubrics and skills as they are now. Those that the open step uses are in the step."""
        ...

    @property
    def settings(self) -> Settings:
        """The latest settings."""
        ...

    def attempts(self, step: int, split: Split = "train") -> Mapping[str, Attempt]:
        """The step's rollouts, without their transcripts."""
        ...

    def opinions(self, step: int, split: Split = "train") -> Mapping[str, Mapping[RubricKey, tuple[Opinion, ...]]]:
        """For each rollout, every verdict on each rubric, oldest first."""
        ...

    def outcomes(self, step: int, split: Split = "train") -> Mapping[str, Outcomes]:
        """For each rollout, the outcome of the one verdict that counts on each rubric."""
        ...

    def scores(self, step: int, split: Split = "train") -> Mapping[str, Mapping[RubricKey, Fraction]]:
        """For each rollout, the score of each pass or fail that counts. With none of its own, it is 1 or 0."""
        ...

    def diagnosed(self, step: int) -> Mapping[str, Diagnosed]:
        """The step's rollouts that a judge was asked to diagnose."""
        ...


class Rule(Generic[S]):
    """What all parts have. `settings` is the part's table in the config."""

    actor = ""  # The name and version that its decisions are recorded under.
    shows_skills = False  # Whether a guidance or a gate makes use of the active skills.
    counts_rubrics: Literal["equally", "by weight"] | None = None  # How verdicts enter a reward or an advantage.

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @property
    def requires(self) -> Collection[Requirement]:
        """What a run must be given for this part to work."""
        return ()

    @property
    def why_no_lag(self) -> str | None:
        """Why a step cannot be sampled before the one ahead of it is trained, as "it ...". None if it can."""
        return None

    def remember(self, view: RunView, step: OpenStep) -> Any:
        """A sampler's or a guidance's state after a judged step, which `view.memories` then holds under `actor`."""
        return None


class Draw(NamedTuple):
    """What a sampler is asked for: `size` of `tasks`. The step has had `refill` earlier rounds, which took `taken`.

    `step` is the number of the step to fill. With a lag, `pending` are the tasks of the other open steps, which
    `remember` has not been shown yet.
    """

    tasks: Sequence[str]
    size: int
    role: Role = "policy"
    refill: int = 0
    taken: Sequence[str] = ()
    step: int = 1
    pending: Sequence[str] = ()

    @property
    def untaken(self) -> Sequence[str]:
        """The tasks that the step has not taken yet. Once all are taken, any may come again."""
        taken = set(self.taken)
        return [task for task in self.tasks if task not in taken] or self.tasks

    @property
    def purpose(self) -> str:
        """The name of this round's random stream."""
        return f"batch/{self.refill}" if self.refill else "batch"


class Pick(NamedTuple):
    """A sampled task, the `path` by which it was picked, and the probability that it had."""

    task: str
    path: str
    probability: float


class Selection(NamedTuple):
    """A sampler's picks, and the evidence to record with them."""

    picks: list[Pick]
    evidence: dict[str, Any]


class Sampler(Rule[S]):
    """Picks the tasks of each step."""

    def select(self, view: RunView, draw: Draw) -> Selection:
        raise NotImplementedError

    def close(self, view: RunView, step: OpenStep, retired: Collection[str], policy_version: int) -> list[Decision]:
        """Decisions to record when the step finishes, in which the `retired` rubrics left the pool."""
        return []


class Turn(NamedTuple):
    """Which role a step trains, how many steps it has had in this turn, and its batch size if not `rollout.batch`."""

    role: Role = "policy"
    steps_in_role: int | None = None
    batch: int | None = None


class Lifecycle(Rule[S]):
    """Changes the pools of rubrics, skills and tasks.

    The three hooks that return a `Need` are asked again after it is met, until they return None.
    """

    reads_diagnoses = False

    @property
    def window(self) -> int:
        """How many steps' facts it may look back on."""
        return 1

    def closes_window(self, step: int) -> bool:
        """Whether the facts up to this step may be forgotten once it has finished."""
        return True

    def turn(self, step: int) -> Turn:
        return Turn()

    @property
    def holds_back_judging(self) -> bool:
        """Whether no group is judged until its step is whole and next to be trained, as `before_judging` needs."""
        return type(self).before_judging is not Lifecycle[S].before_judging

    def before_judging(self, view: RunView, step: OpenStep) -> Need | None:
        return None

    def before_update(self, view: RunView, step: OpenStep) -> Need | None:
        return None

    def after_update(self, view: RunView, step: OpenStep) -> Need | None:
        return None

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        """The events to record when the step finishes."""
        return []


class Guidance(Rule[S]):
    """Chooses what rollouts are shown besides their task."""

    @property
    def why_no_lag(self) -> str | None:
        asks_a_model = type(self).needs is not Guidance[S].needs
        return "it asks a model before a step's rollouts can begin" if asks_a_model else None

    def choose(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> list[GuidanceChosen]:
        """The guidance for newly selected groups, which is recorded with their batch."""
        return []

    def needs(self, view: RunView, step: OpenStep) -> Need | None:
        """What it lacks for a choice that has to wait for a model's answer."""
        return None

    def scores_to_evaluate(self, view: RunView, tasks: Sequence[str]) -> Scores | None:
        """The skills' likelihoods that it needs to guide an evaluation on these tasks."""
        return None

    def in_evaluation(self, view: RunView, scored: SkillsScored) -> GuidanceChosen | None:
        """What a held-out task is shown, given those likelihoods."""
        return None


class Gate(Rule[S]):
    """Decides which groups are trained on, and which distil from a teacher."""

    @property
    def oversample(self) -> int:
        """How many times `rollout.batch` tasks a round selects."""
        return 1

    def wants_more(self, view: RunView, step: OpenStep) -> bool:
        """Whether to select another round of tasks."""
        return False

    def needs(self, view: RunView, step: OpenStep) -> Need | None:
        """What it lacks to decide, beyond the step's rollouts and verdicts."""
        return None

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        """A decision for each group. A group with none is kept."""
        return []


class Earning(NamedTuple):
    """A rollout's reward as an exact fraction, and what it is made of."""

    value: Fraction
    parts: Mapping[str, Any] | None = None


class Reward(Rule[S]):
    """Gives each rollout its reward. By default, that is the environment's."""

    @property
    def requires(self) -> Collection[Requirement]:
        return ("task reward",)

    def needs(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> Need | None:
        """What `earned` lacks for these groups, beyond their rollouts and verdicts."""
        return None

    def earned(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> dict[str, Earning]:
        """The rewards, by rollout, of judged groups of one split. A rollout that is left out has no reward."""
        earned: dict[str, Earning] = {}
        for group in groups:
            attempts = view.attempts(step.number, group.split)
            for id_ in group.rollouts:
                reward = attempts[id_].reward
                if reward is not None:
                    earned[id_] = Earning(exact(reward))
        return earned

    def shape(self, rewards: Sequence[float], lengths: Sequence[int]) -> list[float]:
        """One group's rewards after shaping. The gate sees them before it."""
        return list(rewards)


class Advantage(Rule[S]):
    """Says how much better than its group each rollout did."""

    def assign(
        self, rewards: Sequence[float], outcomes: Sequence[Outcomes], rubrics: Sequence[RubricKey]
    ) -> list[float]:
        """An advantage for each rollout of one group, from its reward and its outcomes on the group's rubrics."""
        raise NotImplementedError


class BatchSize(NamedTuple):
    """The size of the whole batch, over all ranks."""

    rollouts: int
    generated_tokens: int


class LossShare(NamedTuple):
    """One rollout's part of the batch's loss, and its gradient for each generated token."""

    value: float
    gradient: Floats


class LossInputs(NamedTuple):
    """All that a loss may read of one rollout. Each array has a log-probability for each generated token."""

    now: Floats
    old: Floats  # Under the trainer's weights before this step's first update.
    sampled: Floats
    reference: Floats | None
    advantage: float | Floats
    batch: BatchSize
    is_off_policy: bool  # Whether older weights sampled the rollout, or its batch gets several updates.


class Loss(Rule[S]):
    """The policy loss, with its gradient by each token's log-probability."""

    @property
    def needs_reference(self) -> bool:
        """Whether `share` needs the log-probabilities under the weights that the run started from."""
        return False

    def share(
        self, now: Floats, sampled: Floats, reference: Floats | None, advantage: float | Floats, batch: BatchSize
    ) -> LossShare:
        """One rollout's share, from its tokens' log-probabilities now, when sampled, and under the reference.

        With distillation, each token has an advantage of its own.
        """
        raise NotImplementedError

    def corrected_share(self, inputs: LossInputs) -> LossShare:
        """The share that trains. Override it, instead of `share`, for a loss that tells `old` from `sampled`."""
        return self.share(inputs.now, inputs.sampled, inputs.reference, inputs.advantage, inputs.batch)

    def clipped_tokens(self, inputs: LossInputs) -> int | None:
        """How many of the rollout's tokens a clip, a cap or a mask acts on. None if the loss does not say."""
        return None


class StepParts(ABC):
    """A step's seven parts. Each is built on first use, so reading a run needs as little user code as it can."""

    @abstractmethod
    def _rule(self, kind: str) -> Any: ...

    @cached_property
    def sampler(self) -> Sampler[Any]:
        return self._rule("sampler")

    @cached_property
    def lifecycle(self) -> Lifecycle[Any]:
        return self._rule("lifecycle")

    @cached_property
    def guidance(self) -> Guidance[Any]:
        return self._rule("guidance")

    @cached_property
    def gate(self) -> Gate[Any]:
        return self._rule("gate")

    @cached_property
    def reward(self) -> Reward[Any]:
        return self._rule("reward")

    @cached_property
    def advantage(self) -> Advantage[Any]:
        return self._rule("advantage")

    @cached_property
    def loss(self) -> Loss[Any]:
        return self._rule("loss")

    @property
    def use_of_skills(self) -> SkillUse | None:
        """How the active skills reach the policy, if they do."""
        if self.guidance.shows_skills:
            return "shown"
        return "distilled" if self.gate.shows_skills else None

    @property
    def requirements(self) -> dict[Requirement, str]:
        """What the parts require, each with the kind of the first part that does."""
        return {wanted: kind for kind in reversed(PART_KINDS) for wanted in getattr(self, kind).requires}
