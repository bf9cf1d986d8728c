"""The methods, as pure functions of a run's record. What is named here is for writing a part of one's own."""

from ...schemas.decisions import GateDecided, GuidanceChosen, RubricDecided
from .kinds import Advantage, Earning, Gate, Guidance, Lifecycle, Loss, LossShare, Pick, Reward, Sampler, Selection

__all__ = [
    "Advantage",
    "Earning",
    "Gate",
    "GateDecided",
    "Guidance",
    "GuidanceChosen",
    "Lifecycle",
    "Loss",
    "LossShare",
    "Pick",
    "Reward",
    "RubricDecided",
    "Sampler",
    "Selection",
]
