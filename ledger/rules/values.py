"""The plain values that a rule reads from a run: rollouts, groups, and the pool of rubrics and skills."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...schemas.facts import Rubric, Skill, Task
from ...schemas.values import UNTYPED, Outcome, Role, Split

RubricKey = tuple[str, int]  # A rubric's id and version.
Outcomes = Mapping[RubricKey, Outcome]


class Attempt(NamedTuple):
    """A recorded rollout, without its transcript.

    `reward` and its `terms` are the environment's. `error` is set if the environment broke the rollout off. `arm` is
    "guided" or "plain", `skills` are those that it was shown, and `commit` is its position in the log.
    """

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
    """A judge's diagnosis of a rollout, without its text: how many faults it found, or that the call failed."""

    findings: int
    commit: int
    judge: str
    failed: bool


class Group(NamedTuple):
    """The ids of the rollouts of one task, which are compared with each other.

    `role` says whose weights generate them. `parent` is the rollout that wrote the task, if one did.
    """

    id: str
    task: str
    rollouts: list[str]
    split: Split = "train"
    role: Role = "policy"
    parent: str | None = None

    def beside(self, mark: str, size: int) -> "Group":
        """A group of `size` probes on the same task: rollouts that serve a rule, and are not trained on."""
        return self._replace(rollouts=[f"{self.id}-{mark}{number}" for number in range(size)], split="probe")


@dataclass
class PoolRubric:
    """A rubric in the pool, at its latest version.

    `status` is "active" or "retired". `added_by` and `status_by` are actors, and `skill` is the id of its skill.
    """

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
    """A skill in the pool, at its latest version.

    `status` is "hidden", "active" or "deleted". `tier`, `utility` and `uses` are kept by a skill library.
    """

    wording: Skill
    status: str = "hidden"
    tier: Literal["cache", "reservoir"] | None = None
    utility: float = 0.0
    uses: int = 0


@dataclass
class Pool:
    """Every rubric and skill that was ever added, by id and oldest first. `wordings` has each version of a rubric."""

    rubrics: dict[str, PoolRubric] = field(default_factory=dict[str, PoolRubric])
    skills: dict[str, PoolSkill] = field(default_factory=dict[str, PoolSkill])
    wordings: dict[RubricKey, Rubric] = field(default_factory=dict[RubricKey, Rubric])

    def active_rubrics(self) -> list[PoolRubric]:
        return [rubric for rubric in self.rubrics.values() if rubric.status == "active"]

    def shared_rubrics(self) -> list[PoolRubric]:
        """The active rubrics that apply to every task."""
        return [rubric for rubric in self.active_rubrics() if rubric.wording.task is None]

    def active_skills(self) -> list[Skill]:
        return [skill.wording for skill in self.skills.values() if skill.status == "active"]

    def skill_of(self, rubric: PoolRubric) -> PoolSkill | None:
        """The rubric's skill, unless it has none or that was deleted."""
        skill = self.skills.get(rubric.skill or "")
        return skill if skill and skill.status != "deleted" else None


def groups_of(prefix: str, tasks: Sequence[str], size: int) -> list[Group]:
    """A group of `size` rollouts for each task, with ids of the form PREFIX-SLOT-NUMBER."""
    groups: list[Group] = []
    for slot, task in enumerate(tasks):
        id_ = f"{prefix}-{slot:04d}"
        groups.append(Group(id_, task, [f"{id_}-{number}" for number in range(size)]))
    return groups


def types_of(task: Task) -> list[str]:
    return sorted(set(task.types)) or [UNTYPED]
