"""The settings of each part that a recipe can pick. `version` names the rule, which replay must keep."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .values import LARGEST_COUNT, Frozen


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Whole = Annotated[int, Field(ge=0, le=LARGEST_COUNT), BeforeValidator(_no_bool)]
Positive = Annotated[int, Field(ge=1, le=LARGEST_COUNT), BeforeValidator(_no_bool)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_no_bool)]
AboveZero = Annotated[float, Field(gt=0), BeforeValidator(_no_bool)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_no_bool)]


class Part(Frozen):
    version: Positive = 1


class Off(Part):
    name: Literal["none"] = "none"


class UniformSampler(Part):
    name: Literal["uniform"] = "uniform"


class AdaptiveSampler(Part):
    name: Literal["adaptive"] = "adaptive"
    update_decay: Share = 0.2
    idle_decay: Share = 0.999
    prior: AboveZero = 1.0
    min_discovery: Share = 0.1
    cell_share: Share = 0.25
    max_broken: Positive = 3


class AriseLifecycle(Part):
    name: Literal["arise"] = "arise"
    every: Positive = 10
    activate_at: Share = 0.3
    retire_at: Share = 0.9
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
        return self


class SkillGuidance(Part):
    name: Literal["skills"] = "skills"


class EqualRewardsGate(Part):
    name: Literal["equal-rewards"] = "equal-rewards"


class TaskReward(Part):
    name: Literal["task"] = "task"


class LengthReward(Part):
    name: Literal["length"] = "length"
    above_tokens: Whole = 16_384
    weight: Share = 0.5
    epsilon: AboveZero = 1e-9


class Standardised(Part):
    epsilon: AboveZero = 1e-9
    sample_std: bool = False


class OutcomeAdvantage(Standardised):
    name: Literal["outcome"] = "outcome"


class AriseAdvantage(Standardised):
    name: Literal["arise"] = "arise"
    task_weight: Amount = 0.7
    rubric_weight: Amount = 0.3


class AriseLoss(Part):
    name: Literal["arise"] = "arise"
    min_ratio: Annotated[Share, Field(lt=1)] = 0.5
    max_ratio: Annotated[Amount, Field(gt=1)] = 5.0
    cap: Annotated[Amount, Field(gt=1)] = 3.0


class GrpoLoss(Part):
    name: Literal["grpo"] = "grpo"
    clip_low: Share = 0.2
    clip_high: Amount = 0.2
    kl: Amount = 0.04
    mean_over: Literal["rollouts", "tokens"] = "rollouts"


SamplerPart = Annotated[UniformSampler | AdaptiveSampler, Field(discriminator="name")]
LifecyclePart = Annotated[Off | AriseLifecycle, Field(discriminator="name")]
GuidancePart = Annotated[Off | SkillGuidance, Field(discriminator="name")]
GatePart = Annotated[Off | EqualRewardsGate, Field(discriminator="name")]
RewardPart = Annotated[TaskReward | LengthReward, Field(discriminator="name")]
AdvantagePart = Annotated[OutcomeAdvantage | AriseAdvantage, Field(discriminator="name")]
LossPart = Annotated[AriseLoss | GrpoLoss, Field(discriminator="name")]

PART_KINDS = ("sampler", "lifecycle", "guidance", "gate", "reward", "advantage", "loss")
