"""The settings of each part that a recipe can pick. `version` names the rule, which replay must keep."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from .values import LARGEST_COUNT, Frozen, Name


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Whole = Annotated[int, Field(ge=0, le=LARGEST_COUNT), BeforeValidator(_no_bool)]
Positive = Annotated[int, Field(ge=1, le=LARGEST_COUNT), BeforeValidator(_no_bool)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_no_bool)]
AboveZero = Annotated[float, Field(gt=0), BeforeValidator(_no_bool)]
AboveOne = Annotated[Amount, Field(gt=1)]
Number = Annotated[float, BeforeValidator(_no_bool)]
Few = Annotated[Positive, Field(le=1000)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_bool)]


class Part(Frozen):
    """The settings of one part, and its traits: what other code may ask about it without importing its rule."""

    version: Positive = 1

    is_off: ClassVar[bool] = False
    never_reads_verdicts: ClassVar[bool] = False
    needs_extra_rollouts: ClassVar[bool] = False  # Beyond the step's one batch.
    # Of a lifecycle:
    reviews_rubrics: ClassVar[bool] = False
    reviews_pass_rates: ClassVar[bool] = False  # Its reviews need only the verdict counts of a window.
    adds_task_rubrics: ClassVar[bool] = False
    keeps_skill_library: ClassVar[bool] = False
    trains_generator: ClassVar[bool] = False
    # Of a guidance:
    always_varies_within_group: ClassVar[bool] = False
    is_scaffolding: ClassVar[bool] = False  # It fades over the run, and is removed from the prompt for training.
    # Of a gate:
    distils_from_teacher: ClassVar[bool] = False
    compares_with_unguided: ClassVar[bool] = False
    # Of a reward:
    rewards_generator: ClassVar[bool] = False

    @property
    def reads_verdicts(self) -> bool:
        """Whether, with these settings, a verdict can change what it decides."""
        return not self.never_reads_verdicts

    @property
    def varies_within_group(self) -> bool:
        """Of a guidance: whether, with these settings, the rollouts of a group may get different prompts."""
        return self.always_varies_within_group

    @property
    def is_taken_out(self) -> bool:
        """Of a guidance: whether, with these settings, the model trains on prompts without it."""
        return self.is_scaffolding


class Off(Part):
    is_off = True
    never_reads_verdicts = True
    name: Literal["none"] = "none"


class OwnPart(Part):
    """A user's class, named as `module:object`. Its other settings are whatever the config gives."""

    reviews_rubrics = True
    rewards_generator = True
    model_config = ConfigDict(extra="allow")

    name: Literal["own"] = "own"
    source: Name


class UniformSampler(Part):
    never_reads_verdicts = True
    name: Literal["uniform"] = "uniform"


class AdaptiveSampler(Part):
    name: Literal["adaptive"] = "adaptive"
    update_decay: Share = 0.2
    idle_decay: Share = 0.999
    prior: AboveZero = 1.0
    min_discovery: Share = 0.1
    cell_share: Share = 0.25
    max_broken: Positive = 3


class EnvironmentSampler(Part):
    never_reads_verdicts = True
    name: Literal["environments"] = "environments"


class VadeSampler(Part):
    never_reads_verdicts = True
    name: Literal["vade"] = "vade"
    update_decay: Share = 0.2
    idle_decay: Share = 0.999
    prior: AboveZero = 1.0


class AriseLifecycle(Part):
    reviews_rubrics = True
    reviews_pass_rates = True
    name: Literal["arise"] = "arise"
    every: Positive = 10
    activate_at: Share = 0.3
    retire_at: Share = 0.9
    retires: bool = True
    retire_on_lower_bound: bool = False
    retire_on_unguided: bool = False
    watch_retired: Share = 0.0
    reinstate_below: Share | None = None
    min_applicable: Positive = 1
    max_pairs: Positive = 64
    max_added: Whole = 8
    max_diagnoses: Positive = 256
    max_failures: Positive = 32

    @model_validator(mode="after")
    def _thresholds_in_order(self) -> Self:
        if self.activate_at >= self.retire_at:
            raise ValueError(
                f"lifecycle.activate_at ({self.activate_at}) must be below lifecycle.retire_at ({self.retire_at})"
            )
        if self.reinstate_below is not None and self.reinstate_below > self.retire_at:
            raise ValueError(
                f"lifecycle.reinstate_below ({self.reinstate_below}) must be at most lifecycle.retire_at "
                f"({self.retire_at})"
            )
        if self.reinstate_below is not None and not self.watch_retired:
            raise ValueError("lifecycle.reinstate_below needs verdicts on retired rubrics: set lifecycle.watch_retired")
        return self


class SpreadLifecycle(Part):
    reviews_rubrics = True
    adds_task_rubrics = True
    name: Literal["spread"] = "spread"
    max_added: Whole = 5
    keep: Whole = 5
    ask_below: Positive = 10


class ElicitedLifecycle(Part):
    reviews_rubrics = True
    adds_task_rubrics = True
    needs_extra_rollouts = True
    name: Literal["elicited"] = "elicited"
    pairs: Few = 8
    max_added: Few = 16


class TiersLifecycle(Part):
    keeps_skill_library = True
    needs_extra_rollouts = True
    name: Literal["tiers"] = "tiers"
    cache: Positive = 10
    reservoir: Whole = 100
    rate: Share = 0.1
    if_right: Number = 0.5
    if_wrong: Number = -1.0
    cutoff_share: Share = 0.1
    solutions: Positive = 2
    solution_chars: Positive = 400
    temperature: AboveZero = 0.7
    max_tokens: Positive = 192


class SelfPlayLifecycle(Part):
    trains_generator = True
    name: Literal["self-play"] = "self-play"
    generator_steps: Whole = 200
    solver_steps: Positive = 120
    generator_batch: Few = 3
    tool_rounds: Few = 5
    pool_size: Positive = 500
    max_tries: Positive = 2000
    topics_to_avoid: Whole = 10


class SkillGuidance(Part):
    name: Literal["skills"] = "skills"
    only_applicable: bool = False
    guided_share: Annotated[Share, Field(gt=0)] = 1.0
    as_scaffold: bool = False

    @property
    def varies_within_group(self) -> bool:
        return self.guided_share < 1

    @property
    def is_taken_out(self) -> bool:
        return self.as_scaffold


class ScaffoldGuidance(Part):
    never_reads_verdicts = True
    always_varies_within_group = True
    is_scaffolding = True
    name: Literal["scaffold"] = "scaffold"
    steepness: Amount = 125.0
    midpoint: Share = 0.2


class LikelihoodGuidance(Part):
    never_reads_verdicts = True
    always_varies_within_group = True
    name: Literal["likelihood"] = "likelihood"
    warmup_steps: Whole = 500
    temperature: AboveZero = 1.0
    min_probability: Share = 0.35
    explore: Share = 0.1
    plain_share: Share = 0.25
    per_token: bool = False
    max_tokens: Positive = 128


class SteeringGuidance(Part):
    always_varies_within_group = True
    name: Literal["steering"] = "steering"
    window: Positive = 5
    min_verdicts: Positive = 8
    min_fail_rate: Share = 0.25
    max_rubrics: Positive = 3
    guided_share: Share = 0.5


class EqualRewardsGate(Part):
    never_reads_verdicts = True
    name: Literal["equal-rewards"] = "equal-rewards"


class RefillGate(Part):
    never_reads_verdicts = True
    needs_extra_rollouts = True
    name: Literal["refill"] = "refill"
    oversample: Annotated[Positive, Field(le=100)] = 3
    max_rounds: Few = 10


class ProfileGate(Part):
    distils_from_teacher = True
    name: Literal["profile"] = "profile"
    oversample: Annotated[Positive, Field(le=100)] = 2
    overlap_penalty: Amount = 0.5
    weight: Amount = 0.1
    max_rubrics: Positive = 5


class ScheduledDistilling(Part):
    distils_from_teacher = True
    weight: Amount = 0.5
    warmup_steps: Whole = 20
    decay_steps: Positive = 120
    floor: Share = 0.1
    final_reply_only: bool = True
    coach_temperature: Amount = 0.7
    coach_tokens: Positive = 500


class RewardGapGate(ScheduledDistilling):
    compares_with_unguided = True
    name: Literal["reward-gap"] = "reward-gap"
    memory: Literal["coach", "skills"] = "coach"
    threshold: Number = 0.05
    shape: Literal["step", "sigmoid", "open"] = "step"
    softness: AboveZero = 0.0125


class TeacherGate(ScheduledDistilling):
    name: Literal["teacher"] = "teacher"
    memory: Literal["coach", "skills", "none"] = "none"


class TaskReward(Part):
    never_reads_verdicts = True
    name: Literal["task"] = "task"


class LengthReward(Part):
    never_reads_verdicts = True
    name: Literal["length"] = "length"
    above_tokens: Whole = 16_384
    weight: Share = 0.5
    epsilon: AboveZero = 1e-9


class OverlongReward(Part):
    never_reads_verdicts = True
    name: Literal["overlong"] = "overlong"
    max_tokens: Positive = 20_480
    buffer_tokens: Positive = 4096

    @model_validator(mode="after")
    def _buffer_fits(self) -> Self:
        if self.buffer_tokens > self.max_tokens:
            raise ValueError(f"reward.buffer_tokens ({self.buffer_tokens}) must be at most reward.max_tokens")
        return self


class PointsReward(Part):
    name: Literal["points"] = "points"


class WeightedReward(Part):
    name: Literal["weighted"] = "weighted"
    rubric_weight: Amount = 1.0
    terms: dict[Name, Number] = Field(default_factory=dict)


class SkillBonusReward(Part):
    name: Literal["skill-bonus"] = "skill-bonus"
    bonus: Amount = 1.0
    verifier: Name | None = None

    @property
    def reads_verdicts(self) -> bool:
        return self.verifier is not None


class Checked(Part):
    all_passed_weight: Share = 0.2
    else_task_reward: bool = False


class ChecklistReward(Checked):
    name: Literal["checklist"] = "checklist"


class RolesReward(Checked):
    rewards_generator = True
    needs_extra_rollouts = True
    name: Literal["roles"] = "roles"
    probes: Few = 8
    min_probes: Few = 4
    success_at: Share = 0.9
    max_rubrics: Few = 8
    grounding: bool = True
    difficulty: bool = True

    @model_validator(mode="after")
    def _enough_probes(self) -> Self:
        if self.min_probes > self.probes:
            raise ValueError(f"reward.min_probes ({self.min_probes}) must be at most reward.probes ({self.probes})")
        return self


class Standardised(Part):
    epsilon: AboveZero = 1e-9
    sample_std: bool = False
    divide_by_std: bool = True


class OutcomeAdvantage(Standardised):
    never_reads_verdicts = True
    name: Literal["outcome"] = "outcome"


class AriseAdvantage(Standardised):
    name: Literal["arise"] = "arise"
    task_weight: Amount = 0.7
    rubric_weight: Amount = 0.3


class AriseLoss(Part):
    name: Literal["arise"] = "arise"
    min_ratio: Annotated[Share, Field(lt=1)] = 0.5
    max_ratio: AboveOne = 5.0
    cap: AboveOne = 3.0


class DecoupledLoss(Part):
    """A loss whose ratio can be taken to the weights before the step, with an importance weight for the sampler."""

    importance_cap: Annotated[Amount, Field(ge=1)] = 2.0
    kl: Amount = 0.0


class GrpoLoss(DecoupledLoss):
    name: Literal["grpo"] = "grpo"
    clip_low: Share = 0.2
    clip_high: Amount = 0.2
    kl: Amount = 0.04
    cap: AboveOne | None = None
    mean_over: Literal["rollouts", "tokens"] = "rollouts"


class DrGrpoLoss(DecoupledLoss):
    name: Literal["dr-grpo"] = "dr-grpo"
    clip_low: Share = 0.2
    clip_high: Amount = 0.2
    max_tokens: Positive = 1024  # `resolve_settings` makes `rollout.max_tokens` the default.


class GspoLoss(DecoupledLoss):
    name: Literal["gspo"] = "gspo"
    clip_low: Share = 3e-4
    clip_high: Amount = 4e-4


class CispoLoss(DecoupledLoss):
    name: Literal["cispo"] = "cispo"
    max_ratio: AboveOne = 5.0


_BY_NAME = Field(discriminator="name")
SamplerPart = Annotated[UniformSampler | AdaptiveSampler | EnvironmentSampler | VadeSampler | OwnPart, _BY_NAME]
LifecyclePart = Annotated[
    Off | AriseLifecycle | SpreadLifecycle | ElicitedLifecycle | TiersLifecycle | SelfPlayLifecycle | OwnPart, _BY_NAME
]
GuidancePart = Annotated[
    Off | SkillGuidance | ScaffoldGuidance | LikelihoodGuidance | SteeringGuidance | OwnPart, _BY_NAME
]
GatePart = Annotated[
    Off | EqualRewardsGate | RefillGate | ProfileGate | RewardGapGate | TeacherGate | OwnPart, _BY_NAME
]
RewardPart = Annotated[
    TaskReward
    | LengthReward
    | OverlongReward
    | PointsReward
    | WeightedReward
    | SkillBonusReward
    | ChecklistReward
    | RolesReward
    | OwnPart,
    _BY_NAME,
]
AdvantagePart = Annotated[OutcomeAdvantage | AriseAdvantage | OwnPart, _BY_NAME]
LossPart = Annotated[AriseLoss | GrpoLoss | DrGrpoLoss | GspoLoss | CispoLoss | OwnPart, _BY_NAME]

PART_KINDS = ("sampler", "lifecycle", "guidance", "gate", "reward", "advantage", "loss")
