"""What a rule may know about a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from ...schemas.decisions import AdvantagesAssigned, BatchSelected, GateDecided, GuidanceChosen
from ...schemas.facts import Proposal, Rubric, Skill, SkillsScored, Task
from ...schemas.settings import Settings
from ...schemas.values import UNTYPED, Outcome, Role, Split
from .counting import Opinion

if TYPE_CHECKING:
    from .parts import Parts

RubricKey = tuple[str, int]
Outcomes = Mapping[RubricKey, Outcome]


class Attempt(NamedTuple):
    """A rollout, less its transcript."""

    id: str
    task: str
    reward: float | None
    error: str | None
    generated_tokens: int
    skills: Sequence[str]
    arm: str
    terms: Mapping[str, float]
    commit: int


class Diagnosed(NamedTuple):
    findings: int
    commit: int
    judge: str
    failed: bool


class Group(NamedTuple):
    id: str
    task: str
    rollouts: list[str]
    split: Split = "train"
    role: Role = "policy"
    parent: str | None = None

    def beside(self, mark: str, size: int) -> "Group":
        """More rollouts that meet the very same task, and that only serve a rule."""
        return self._replace(rollouts=[f"{self.id}-{mark}{number}" for number in range(size)], split="probe")


@dataclass
class PoolRubric:
    wording: Rubric
    added_by: str
    status: str = "active"
    status_by: str | None = None
    skill: str | None = None

    @property
    def key(self) -> RubricKey:
        return self.wording.id, self.wording.version


@dataclass
class PoolSkill:
    wording: Skill
    status: str = "hidden"
    tier: Literal["cache", "reservoir"] | None = None
    utility: float = 0.0
    uses: int = 0


@dataclass
class Pool:
    """Every rubric and skill that was ever added, oldest first."""

    rubrics: dict[str, PoolRubric] = field(default_factory=dict)
    skills: dict[str, PoolSkill] = field(default_factory=dict)
    wordings: dict[RubricKey, Rubric] = field(default_factory=dict)

    def active_rubrics(self) -> list[PoolRubric]:
        return [rubric for rubric in self.rubrics.values() if rubric.status == "active"]

    def shared_rubrics(self) -> list[PoolRubric]:
        """The active ones that belong to the run, not to one task."""
        return [rubric for rubric in self.active_rubrics() if rubric.wording.task is None]

    def active_skills(self) -> list[Skill]:
        return [skill.wording for skill in self.skills.values() if skill.status == "active"]

    def skill_of(self, rubric: PoolRubric) -> PoolSkill | None:
        skill = self.skills.get(rubric.skill or "")
        return skill if skill and skill.status != "deleted" else None


@dataclass
class OpenStep:
    """The step under way, with the settings that its batch was selected under."""

    settings: Settings
    parts: "Parts"
    batches: list[BatchSelected] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    wordings: dict[RubricKey, Rubric] = field(default_factory=dict)  # All that it judges on.
    skills: list[Skill] = field(default_factory=list)  # Those that were active when it began, oldest first.
    scores: dict[str, SkillsScored] = field(default_factory=dict)
    guidance: list[GuidanceChosen] = field(default_factory=list)
    drafts: set[str] = field(default_factory=set)  # Tasks that were written only to be probed.
    gates: list[GateDecided] = field(default_factory=list)
    gates_commit: int | None = None
    advantages: AdvantagesAssigned | None = None
    proposals: dict[tuple[str, str | None], Proposal] = field(default_factory=dict)
    _by_task: dict[str | None, list[Rubric]] = field(default_factory=dict)

    def take_batch(self, batch: BatchSelected, pool: Pool) -> None:
        if not self.batches:
            self.skills = pool.active_skills()
        self.batches.append(batch)
        groups = groups_of(str(self.number), self.tasks, batch.group_size)
        self.groups = [group._replace(role=batch.role) for group in groups]
        self.take_rubrics(pool.wordings[key] for key in zip(batch.rubrics, batch.rubric_versions, strict=True))

    def take_rubrics(self, rubrics: Iterable[Rubric]) -> None:
        for rubric in rubrics:
            own = self._by_task.setdefault(rubric.task, [])
            if all(rubric.id != known.id for known in own):
                own.append(rubric)
                self.wordings[rubric.id, rubric.version] = rubric

    @property
    def batch(self) -> BatchSelected:
        """The first, where a gate asked for more."""
        return self.batches[0]

    @property
    def number(self) -> int:
        return self.batch.step

    @property
    def is_decided(self) -> bool:
        """From here on, no verdict changes what it trains on."""
        return bool(self.gates or self.advantages)

    @property
    def steps_in_role(self) -> int:
        return self.number - 1 if self.batch.steps_in_role is None else self.batch.steps_in_role

    @property
    def tasks(self) -> list[str]:
        return [task for batch in self.batches for task in batch.tasks]

    @property
    def wanted_groups(self) -> int:
        """How many to train on, where more are played."""
        return self.parts.lifecycle.turn(self.number).batch or self.settings.rollout.batch

    @property
    def shared_rubrics(self) -> list[Rubric]:
        return self._by_task.get(None, [])

    def rubrics_of(self, group: Group) -> list[Rubric]:
        return [*self.shared_rubrics, *self._by_task.get(group.task, ())] if group.role == "policy" else []

    def keys_of(self, group: Group) -> list[RubricKey]:
        return [(rubric.id, rubric.version) for rubric in self.rubrics_of(group)]

    def guidance_by_rollout(self) -> dict[str, GuidanceChosen]:
        everyone = [id_ for group in self.groups for id_ in group.rollouts]
        return {
            id_: chosen
            for chosen in reversed(self.guidance)
            for id_ in (everyone if chosen.rollouts is None else chosen.rollouts)
        }

    def items(self, purpose: str, subject: str) -> list[dict[str, Any]]:
        """Of a proposal. None yet, and one that failed, have none."""
        proposal = self.proposals.get((purpose, subject))
        return proposal.items if proposal else []


class RunView(Protocol):
    tasks: dict[str, Task]
    task_pools: dict[str, list[str]]  # "train", "eval" and "generator".
    memories: dict[str, Any]
    finished_steps: int
    policy_version: int
    window_start: int  # The first step that no review has closed and that is still held.
    open_step: OpenStep | None

    @property
    def pool(self) -> Pool: ...

    @property
    def settings(self) -> Settings: ...

    def attempts(self, step: int, split: Split = "train") -> Mapping[str, Attempt]:
        """Probes are held for the open step alone, and held-out rollouts never."""
        ...

    def opinions(self, step: int, split: Split = "train") -> Mapping[str, Mapping[RubricKey, tuple[Opinion, ...]]]: ...

    def outcomes(self, step: int, split: Split = "train") -> Mapping[str, Outcomes]:
        """For each rollout, the one verdict that counts on each rubric."""
        ...

    def scores(self, step: int, split: Split = "train") -> Mapping[str, Mapping[RubricKey, Fraction]]:
        """Of those that are a pass or a fail. With no score of its own, a pass is 1 and a fail 0."""
        ...

    def diagnosed(self, step: int) -> Mapping[str, Diagnosed]: ...


def groups_of(prefix: str, tasks: Sequence[str], size: int) -> list[Group]:
    ids = (f"{prefix}-{slot:04d}" for slot in range(len(tasks)))
    return [Group(id_, task, [f"{id_}-{n}" for n in range(size)]) for id_, task in zip(ids, tasks, strict=True)]


def types_of(task: Task) -> list[str]:
    return sorted(set(task.types)) or [UNTYPED]
