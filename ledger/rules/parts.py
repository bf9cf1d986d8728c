"""From a part's name and version to its rule. A changed rule gets a new version here, beside the old one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...schemas.errors import BadInput
from ...schemas.parts import PART_KINDS
from ...schemas.settings import Settings
from . import adaptive, advantages, gates, guidance, lifecycle, losses, rewards, sampling

RULES: dict[tuple[str, str, int], Callable[[Any], Any]] = {
    ("sampler", "uniform", 1): sampling.Uniform,
    ("sampler", "adaptive", 1): adaptive.Adaptive,
    ("lifecycle", "none", 1): lifecycle.Fixed,
    ("lifecycle", "arise", 1): lifecycle.Arise,
    ("guidance", "none", 1): guidance.Unguided,
    ("guidance", "skills", 1): guidance.ActiveSkills,
    ("gate", "none", 1): gates.Ungated,
    ("gate", "equal-rewards", 1): gates.EqualRewards,
    ("reward", "task", 1): rewards.Unshaped,
    ("reward", "length", 1): rewards.LengthTerm,
    ("advantage", "outcome", 1): advantages.OutcomeOnly,
    ("advantage", "arise", 1): advantages.WithRubrics,
    ("loss", "arise", 1): losses.MaskedRatio,
    ("loss", "grpo", 1): losses.ClippedRatio,
}


@dataclass(frozen=True)
class Parts:
    sampler: sampling.Sampler
    lifecycle: lifecycle.Lifecycle
    guidance: guidance.Guidance
    gate: gates.Gate
    reward: rewards.Reward
    advantage: advantages.Advantage
    loss: losses.Loss


def parts_of(settings: Settings) -> Parts:
    rules = {}
    for kind in PART_KINDS:
        part = getattr(settings, kind)
        rule = RULES.get((kind, part.name, part.version))
        if rule is None:
            raise BadInput(f"{kind}.version: this release has no version {part.version} of the {kind} {part.name!r}.")
        rules[kind] = rule(part)
    return Parts(**rules)
