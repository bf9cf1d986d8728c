"""From a part's name and version to its rule. A changed rule gets a new version here, beside the old one."""

from functools import cached_property
from typing import Any

from ...schemas.errors import BadInput
from ...schemas.parts import PART_KINDS, OwnPart
from ...schemas.settings import Settings
from . import advantages, kinds, losses
from .gates import distilling, mixed, profile
from .guidance import likelihood, scaffold, skills, steering
from .lifecycles import arise, elicited, self_play, spread, tiers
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
}
# Users' classes by `module:object`. Only what a config or a command line names is put here, never what a ledger does.
ALLOWED: dict[str, Any] = {}


def _own_rule(kind: str, part: OwnPart) -> Any:
    if part.source not in ALLOWED:
        raise BadInput(
            f"The run's {kind} is {part.source}, and code that a ledger names is never imported unasked. If you trust "
            f"it, pass --allow-import {part.source}, or call rubricdb.ledger.allow_import."
        )
    found, base = ALLOWED[part.source], getattr(kinds, kind.title())
    if not (isinstance(found, type) and issubclass(found, base)):
        raise BadInput(f"{kind}: {part.source} should be a subclass of rubricdb.ledger.rules.{base.__name__}.")
    rule = found(part)
    rule.actor = f"{part.source} v{part.version}"
    return rule


class Parts:
    """Each rule is made when it is first used, so reading a run needs no more of a user's code than it must."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def _rule(self, kind: str) -> Any:
        part = getattr(self._settings, kind)
        if isinstance(part, OwnPart):
            return _own_rule(kind, part)
        if (rule := RULES.get((kind, part.name, part.version))) is None:
            raise BadInput(f"{kind}.version: this release has no version {part.version} of the {kind} {part.name!r}.")
        return rule(part)

    @cached_property
    def sampler(self) -> kinds.Sampler[Any]:
        return self._rule("sampler")

    @cached_property
    def lifecycle(self) -> kinds.Lifecycle[Any]:
        return self._rule("lifecycle")

    @cached_property
    def guidance(self) -> kinds.Guidance[Any]:
        return self._rule("guidance")

    @cached_property
    def gate(self) -> kinds.Gate[Any]:
        return self._rule("gate")

    @cached_property
    def reward(self) -> kinds.Reward[Any]:
        return self._rule("reward")

    @cached_property
    def advantage(self) -> kinds.Advantage[Any]:
        return self._rule("advantage")

    @cached_property
    def loss(self) -> kinds.Loss[Any]:
        return self._rule("loss")

    @property
    def use_of_skills(self) -> kinds.SkillUse | None:
        return "shown" if self.guidance.shows_skills else "distilled" if self.gate.shows_skills else None

    @property
    def requirements(self) -> dict[kinds.Requirement, str]:
        """Each with the kind of a part that has it."""
        return {wanted: kind for kind in reversed(PART_KINDS) for wanted in getattr(self, kind).requires}
