"""Events that say what a rule, a person or a config decided, and on what evidence."""

from typing import Literal

from pydantic import Field

from .event import Event
from .values import Count, JsonObject, Name, Placement, Role, Split, Text, Version


class Decision(Event):
    """The base of all decisions.

    `actor` is a rule with its version, `config`, or a person. `basis` is the last commit that it had read.
    """

    actor: Name
    basis: Count = 0
    cause: Text | None = None
    reason: Text | None = None
    evidence: JsonObject = Field(default_factory=dict)


class BranchStarted(Decision):
    """A new `branch` goes on from `step` of its parent, whose later steps are abandoned."""

    tag = "branch_started"
    table = "branches"

    parent: Count


class TaskPoolReplaced(Decision):
    """The tasks that a split and role draw from, from now on."""

    tag = "task_pool_replaced"
    table = "task_pools"

    split: Split
    role: Role = "policy"
    tasks: list[Name]


AS_OF = "as_of_step"  # In the evidence of a batch that was selected ahead: the last step that had finished.


class BatchSelected(Decision):
    """For each slot, a task, how it was picked and with what probability; and the rubrics to judge on."""

    tag = "batch_selected"
    table = "batches"

    tasks: list[Name]
    paths: list[str]
    probabilities: list[float]
    group_size: Count
    policy_version: Count
    rubrics: list[Name]
    rubric_versions: list[Version]
    role: Role = "policy"
    steps_in_role: Count | None = None  # Those before this one, where roles take turns.
    refill: Count = 0  # Above 0, these slots follow those that the step already has.


class GuidanceChosen(Decision):
    """The text that rollouts are shown besides their task. With no `text`, it records why they were shown none."""

    tag = "guidance_chosen"
    table = "guidance"

    rollouts: list[Name] | None = None  # None: every rollout of the step.
    skills: list[Name] = Field(default_factory=list)
    skill_versions: list[Version] = Field(default_factory=lambda: [])
    text: Text
    placement: Placement = "system"


class GateDecided(Decision):
    """Whether a group is trained on, and with what `weight` it distils from a teacher that reads `context`."""

    tag = "gate_decided"
    table = "gates"

    group: Name
    task: Name
    action: Literal["keep", "drop"]
    weight: float = 0.0
    context: Text = ""
    final_reply_only: bool = False


class AdvantagesAssigned(Decision):
    """The rollouts that the step learns from, with their rewards after shaping."""

    tag = "advantages_assigned"
    table = "advantages"

    rollouts: list[Name]
    rewards: list[float]
    advantages: list[float]


class RubricDecided(Decision):
    """One moment in a rubric's life. A review holds the counts of its window, `first_step` to `step`."""

    tag = "rubric_decided"
    table = "rubric_decisions"

    rubric: Name
    version: Version
    action: str
    first_step: Count | None = None
    passed: Count | None = None
    failed: Count | None = None
    not_applicable: Count | None = None
    errors: Count | None = None


class SkillDecided(Decision):
    """One moment in a skill's life. `rubric` is set when this carries out a decision on that rubric."""

    tag = "skill_decided"
    table = "skill_decisions"

    skill: Name
    version: Version
    action: str
    rubric: Name | None = None
    tier: Literal["cache", "reservoir"] | None = None  # These three are a library's, as they stand afterwards.
    utility: float | None = None
    uses: Count | None = None


class TrustDecided(Decision):
    """Whether a judge's verdicts on a range of steps count. The latest decision on a step holds."""

    tag = "trust_decided"
    table = "trust_decisions"

    judge: Name
    action: Literal["distrust", "trust"]
    first_step: Count | None = None
    last_step: Count | None = None


class PrioritiesUpdated(Decision):
    """The evidence that the sampler takes into the next batch: one entry for each task type and capability."""

    tag = "priorities_updated"
    table = "priority_updates"

    prior: float
    task_types: list[Name]
    capabilities: list[Name]
    successes: list[float]
    failures: list[float]
