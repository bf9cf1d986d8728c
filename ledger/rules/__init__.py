"""The methods, as pure functions of a run's record. What is named here is for writing a part of one's own."""

from ...schemas.decisions import GateDecided, GuidanceChosen, RubricDecided
from .counting import Opinion
from .kinds import (
    Advantage,
    BatchSize,
    Draw,
    Earning,
    Gate,
    Guidance,
    Lifecycle,
    Loss,
    LossShare,
    OpenStep,
    Pick,
    Reward,
    RunView,
    Sampler,
    Selection,
    StepParts,
    Turn,
)
from .values import Attempt, Diagnosed, Group, Pool, PoolRubric, PoolSkill

__all__ = [
    "Advantage",
    "Attempt",
    "BatchSize",
    "Diagnosed",
    "Draw",
    "Earning",
    "Gate",
    "GateDecided",
    "Group",
    "Guidance",
    "GuidanceChosen",
    "Lifecycle",
    "Loss",
    "LossShare",
    "OpenStep",
    "Opinion",
    "Pick",
    "Pool",
    "PoolRubric",
    "PoolSkill",
    "Reward",
    "RubricDecided",
    "RunView",
    "Sampler",
    "Selection",
    "StepParts",
    "Turn",
]
