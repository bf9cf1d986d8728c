"""ARISE-RL's reward for the Solver: the share of its task's rubrics that it passes, and more for all of them."""

from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import TypeVar

from ....schemas.parts import Checked
from ..kinds import Earning, OpenStep, Requirement, Reward, RunView
from ..missing_work import unbroken
from ..numbers import exact
from ..values import Group

S = TypeVar("S", bound=Checked)


def checked(outcomes: Sequence[str], settings: Checked) -> Earning | None:
    """The reward for these outcomes, or None if one is an error or none applies."""
    passed = outcomes.count("pass")
    applicable = passed + outcomes.count("fail")
    if "error" in outcomes or not applicable:
        return None
    bonus = exact(settings.all_passed_weight)
    value = (1 - bonus) * Fraction(passed, applicable)
    if passed == applicable:
        value += bonus
    return Earning(value, {"passed": passed, "applicable": applicable})


class Checklist(Reward[S]):
    counts_rubrics = "equally"

    @property
    def requires(self) -> Collection[Requirement]:
        return ("rubrics or task reward",) if self.settings.else_task_reward else ("judge", "task rubrics")

    def earned(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> dict[str, Earning]:
        if not groups:
            return {}
        outcomes = view.outcomes(step.number, groups[0].split)
        earned: dict[str, Earning] = {}
        for group in groups:
            keys = step.keys_of(group)
            if not keys and self.settings.else_task_reward:
                earned |= super().earned(view, step, [group])
            for id_ in unbroken(view, step, group):
                row = outcomes.get(id_, {})
                earning = checked([row.get(key, "error") for key in keys], self.settings)
                if earning:
                    earned[id_] = earning
        return earned
