"""What a rule may know about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ...schemas.decisions import AdvantagesAssigned, BatchSelected, GateDecided, GuidanceChosen
from ...schemas.facts import Proposal, Rubric, Skill, Task
from ...schemas.settings import Settings
from ...schemas.values import UNTYPED, Outcome

RubricKey = tuple[str, int]
Outcomes = Mapping[RubricKey, Outcome]


class Attempt(NamedTuple):
    """A training rollout, less its transcript."""

    id: str
    task: str
    reward: float | None
    error: str | None
    generated_tokens: int
    skills: Sequence[str]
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


@dataclass
class PoolRubric:
    wording: Rubric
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

    def skill_of(self, rubric: PoolRubric) -> PoolSkill | None:
        skill = self.skills.get(rubric.skill or "")
        return skill if skill and skill.status != "deleted" else None


@dataclass
class OpenStep:
    """The step under way, with the settings that its batch was selected under."""

    batch: BatchSelected
    settings: Settings
    guidance: list[GuidanceChosen] = field(default_factory=list)
    gates: list[GateDecided] = field(default_factory=list)
    advantages: AdvantagesAssigned | None = None
    proposals: dict[tuple[str, str | None], Proposal] = field(default_factory=dict)

    @property
    def number(self) -> int:
        return self.batch.step

    @property
    def rubrics(self) -> list[RubricKey]:
        return list(zip(self.batch.rubrics, self.batch.rubric_versions, strict=True))

    @property
    def groups(self) -> list[Group]:
        return groups_of(str(self.number), self.batch.tasks, self.batch.group_size)


class RunView(Protocol):
    tasks: dict[str, Task]
    task_pools: dict[str, list[str]]
    memories: dict[str, Any]
    finished_steps: int
    policy_version: int
    window_start: int  # The first step that no review has closed and that is still held.
    open_step: OpenStep | None

    @property
    def pool(self) -> Pool: ...

    @property
    def settings(self) -> Settings: ...

    def attempts(self, step: int) -> Mapping[str, Attempt]: ...

    def outcomes(self, step: int) -> Mapping[str, Outcomes]:
        """For each rollout, the one verdict that counts on each rubric."""
        ...

    def is_judged(self, step: int, rollout: str, rubric: RubricKey) -> bool: ...

    def diagnosed(self, step: int) -> Mapping[str, Diagnosed]: ...


def groups_of(prefix: str, tasks: Sequence[str], size: int) -> list[Group]:
    ids = (f"{prefix}-{slot:04d}" for slot in range(len(tasks)))
    return [Group(id_, task, [f"{id_}-{n}" for n in range(size)]) for id_, task in zip(ids, tasks, strict=True)]


def types_of(task: Task) -> list[str]:
    return sorted(set(task.types)) or [UNTYPED]
