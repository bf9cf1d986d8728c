"""A run's settings, as they are recorded: a recipe's parts, and how rollouts and updates are made."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from . import parts
from .parts import AboveZero, Amount, Positive, Share, Whole
from .secrets import refuse_secrets
from .values import Frozen, JsonObject, Name, is_person

MAX_ROLLOUTS_PER_STEP = 1_000_000


class RolloutSettings(Frozen):
    engine: Literal["transformers"] = "transformers"
    batch: Positive = 32
    group: Positive = 8
    max_tokens: Positive = 1024
    max_turn_tokens: Positive | None = None
    temperature: AboveZero = 1.0
    top_p: Annotated[Share, Field(gt=0)] = 1.0
    concurrency: Positive = 64

    @model_validator(mode="after")
    def _can_learn(self) -> Self:
        if self.group < 2:
            raise ValueError("rollout.group must be 2 or more, since an advantage compares the rollouts of a group")
        if self.batch * self.group > MAX_ROLLOUTS_PER_STEP:
            raise ValueError(f"rollout.batch times rollout.group must be at most {MAX_ROLLOUTS_PER_STEP:,}")
        return self


class TrainSettings(Frozen):
    ranks: Literal[1] = 1
    zero: Annotated[Whole, Field(le=3)] = 2
    lr: Amount = 1e-6
    warmup_steps: Whole = 0
    beta1: Annotated[Share, Field(lt=1)] = 0.9
    beta2: Annotated[Share, Field(lt=1)] = 0.999
    weight_decay: Amount = 0.0
    max_grad_norm: Amount = 1.0
    micro_batch: Positive = 8
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    checkpoint_every: Positive = 10
    keep_checkpoints: Positive = 2
    max_empty_steps: Positive = 20


class EvalSettings(Frozen):
    every: Whole = 0
    samples: Positive = 4


class ModelSettings(Frozen):
    name: Name
    revision: Name = "main"
    lora_rank: Whole = 0
    lora_alpha: AboveZero | None = None
    lora_layers: Positive | None = None
    lora_modules: list[Name] | None = None


class EnvSettings(Frozen):
    name: Name = "qa"
    max_turns: Positive = 20
    timeout_s: Annotated[AboveZero, Field(le=1e6)] = 300.0
    options: JsonObject = Field(default_factory=dict)


class TaskFiles(Frozen):
    train: Name
    eval: Name | None = None


class JudgeSettings(Frozen):
    function: Name
    timeout_s: Annotated[AboveZero, Field(le=1e6)] | None = None


class ReflectorSettings(Frozen):
    catalogue: Name | None = None
    min_share: Share = 0.1


class SimulatorSettings(Frozen):
    tasks: Annotated[Positive, Field(le=1_000_000)] = 1728
    lr: Amount = 1.5
    judge_noise: Share = 0.02
    judge_errors: Share = 0.005


class Settings(Frozen):
    recipe: Name
    steps: Positive = 150
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    sampler: parts.SamplerPart
    lifecycle: parts.LifecyclePart
    guidance: parts.GuidancePart
    gate: parts.GatePart
    reward: parts.RewardPart
    advantage: parts.AdvantagePart
    loss: parts.LossPart

    rollout: RolloutSettings = Field(default_factory=RolloutSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    eval: EvalSettings = Field(default_factory=EvalSettings)
    env: EnvSettings = Field(default_factory=EnvSettings)
    model: ModelSettings | None = None
    tasks: TaskFiles | None = None
    rubrics: Name | None = None
    judges: dict[Name, JudgeSettings] = Field(default_factory=dict)
    reflector: ReflectorSettings | None = None
    simulator: SimulatorSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _hold_no_secret(cls, values: Any) -> Any:
        refuse_secrets(values)
        return values

    @field_validator("judges")
    @classmethod
    def _judges_are_not_people(cls, judges: dict[str, JudgeSettings]) -> dict[str, JudgeSettings]:
        if any(map(is_person, judges)):
            raise ValueError("the names 'human' and 'human:NAME' are kept for people, whose verdicts override")
        return judges
