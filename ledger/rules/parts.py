"""The table of parts: from a kind, name and version to its rule. A changed rule gets a new version beside the old."""

from typing import Any, TypeGuard

from ...schemas.errors import BadInput
from ...schemas.parts import OwnPart
from ...schemas.settings import Settings
from . import advantages, kinds, losses
from .gates import distilling, mixed, profile
from .guidance import likelihood, scaffold, skills, steering
from .lifecycles import arise, elicited, self_play, spread, tiers
from .loss_function import LossFunction
from .rewards import checklist, roles, task, weighted
from .samplers import adaptive, uniform, vade

RULES: dict[tuple[str, str, int], type[kinds.Rule[Any]]] = {
    ("sampler", "uniform", 1): uniform.Uniform,
    ("sampler", "environments", 1): uniform.EnvironmentsInTurn,
    ("sampler", "adaptive", 1): adaptive.Adaptive,
    ("sampler", "vade", 1): vade.Vade,
    ("lifecycle", "none", 1): kinds.Lifecycle,
    ("lifecycle", "arise", 1): arise.Arise,
    ("lifecycle", "spread", 1): spread.Spread,
    ("lifecycle", "elicited", 1): elicited.Elicited,
    ("lifecycle", "tiers", 1): tiers.Tiers,
    ("lifecycle", "self-play", 1): self_play.SelfPlay,
    ("guidance", "none", 1): kinds.Guidance,
    ("guidance", "skills", 1): skills.ActiveSkills,
    ("guidance", "scaffold", 1): scaffold.Scaffold,
    ("guidance", "likelihood", 1): likelihood.Likeliest,
    ("guidance", "steering", 1): steering.Steering,
    ("gate", "none", 1): kinds.Gate,
    ("gate", "equal-rewards", 1): mixed.EqualRewards,
    ("gate", "refill", 1): mixed.Refill,
    ("gate", "profile", 1): profile.ByProfile,
    ("gate", "reward-gap", 1): distilling.RewardGap,
    ("gate", "teacher", 1): distilling.FromTeacher,
    ("reward", "task", 1): kinds.Reward,
    ("reward", "length", 1): task.LengthTerm,
    ("reward", "overlong", 1): task.Overlong,
    ("reward", "skill-bonus", 1): task.SkillBonus,
    ("reward", "points", 1): weighted.Points,
    ("reward", "weighted", 1): weighted.Weighted,
    ("reward", "checklist", 1): checklist.Checklist,
    ("reward", "roles", 1): roles.ByRole,
    ("advantage", "outcome", 1): advantages.OutcomeOnly,
    ("advantage", "arise", 1): advantages.WithRubrics,
    ("loss", "arise", 1): losses.MaskedRatio,
    ("loss", "grpo", 1): losses.ClippedRatio,
    ("loss", "dr-grpo", 1): losses.DrGrpo,
    ("loss", "gspo", 1): losses.Gspo,
    ("loss", "cispo", 1): losses.Cispo,
}
# Users' parts by `module:object`. Only what a config or a command line names is put here, never what a ledger does.
ALLOWED: dict[str, object] = {}


def _is_subclass(found: object, base: type[kinds.Rule[Any]]) -> TypeGuard[type[kinds.Rule[OwnPart]]]:
    return isinstance(found, type) and issubclass(found, base)


def _own_rule(kind: str, part: OwnPart) -> kinds.Rule[Any]:
    if part.source not in ALLOWED:
        raise BadInput(
            f"The run's {kind} is {part.source}, and code that a ledger names is never imported unasked. If you trust "
            f"it, pass --allow-import {part.source}, or call rubricdb.ledger.allow_import."
        )
    found = ALLOWED[part.source]
    base: type[kinds.Rule[Any]] = getattr(kinds, kind.title())
    if kind == "loss" and callable(found) and not isinstance(found, type):
        return LossFunction(part, found)
    if not _is_subclass(found, base):
        wanted = "a function, or a subclass" if kind == "loss" else "a subclass"
        raise BadInput(f"{kind}: {part.source} should be {wanted} of rubricdb.ledger.rules.{base.__name__}.")
    rule = found(part)
    rule.actor = f"{part.source} v{part.version}"
    return rule


class Parts(kinds.StepParts):
    """The rules that these settings name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def _rule(self, kind: str) -> kinds.Rule[Any]:
        part = getattr(self._settings, kind)
        if isinstance(part, OwnPart):
            return _own_rule(kind, part)
        rule = RULES.get((kind, part.name, part.version))
        if rule is None:
            raise BadInput(f"{kind}.version: this release has no version {part.version} of the {kind} {part.name!r}.")
        return rule(part)
