"""Rewards that start from the environment's."""

import sys
from collections.abc import Collection, Sequence
from fractions import Fraction

from ....schemas.parts import LengthReward, OverlongReward, SkillBonusReward
from ..kinds import Earning, OpenStep, Requirement, Reward, RunView
from ..numbers import exact
from ..values import Group


class LengthTerm(Reward[LengthReward]):
    """In a group with long rollouts and mixed results, a shorter success earns more."""

    def shape(self, rewards: Sequence[float], lengths: Sequence[int]) -> list[float]:
        shortest = min(lengths)
        longest = max(lengths)
        mixed = max(rewards) > 0 >= min(rewards)
        if not mixed or longest <= max(self.settings.above_tokens, shortest):
            return list(rewards)
        span = longest - shortest + self.settings.epsilon
        factors = (1 + self.settings.weight * (1 - 2 * (length - shortest) / span) for length in lengths)
        return [
            min(reward * factor, sys.float_info.max) if reward > 0 else reward
            for reward, factor in zip(rewards, factors, strict=True)
        ]


class Overlong(Reward[OverlongReward]):
    """DAPO's overlong penalty, which grows to 1 over the last tokens before the limit."""

    def shape(self, rewards: Sequence[float], lengths: Sequence[int]) -> list[float]:
        buffer = self.settings.buffer_tokens
        free = self.settings.max_tokens - buffer
        return [reward + min(0, (free - length) / buffer) for reward, length in zip(rewards, lengths, strict=True)]


class SkillBonus(Reward[SkillBonusReward]):
    """0 if wrong, 1 if right, and more if right with a skill."""

    @property
    def requires(self) -> Collection[Requirement]:
        return ("judge",) if self.settings.verifier else ("task reward",)

    def earned(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> dict[str, Earning]:
        if not groups:
            return {}
        attempts = view.attempts(step.number, groups[0].split)
        earned: dict[str, Earning] = {}
        for id_, is_right in self._are_right(view, step, groups).items():
            bonus = exact(self.settings.bonus) if attempts[id_].skills else Fraction(0)
            earned[id_] = Earning(1 + bonus if is_right else Fraction(0))
        return earned

    def _are_right(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> dict[str, bool]:
        if self.settings.verifier is None:
            return {id_: earning.value > 0 for id_, earning in super().earned(view, step, groups).items()}
        outcomes = view.outcomes(step.number, groups[0].split)
        right: dict[str, bool] = {}
        for group in groups:
            for rubric in (one for one in step.rubrics_of(group) if self.settings.verifier in (one.id, one.origin)):
                found = {id_: outcomes.get(id_, {}).get((rubric.id, rubric.version)) for id_ in group.rollouts}
                right |= {id_: outcome == "pass" for id_, outcome in found.items() if outcome in ("pass", "fail")}
        return right
