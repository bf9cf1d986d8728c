"""TRL's reward functions as rubrics, and their values as verdicts."""

import inspect
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...schemas.calls import Judgement
from ...schemas.facts import Rollout, Rubric, Verdict
from ...schemas.pair import Pair
from ...schemas.scores import snapped

JUDGE = "trl"


def as_written(value: float) -> float:
    """The shortest decimal for a 32-bit float, as TRL holds rewards: 0.1, not 0.10000000149."""
    return float(str(np.float32(value)))


class RewardFunction(NamedTuple):
    name: str
    weight: float
    description: str

    def judgement(self, value: float) -> Judgement:
        """A value as a verdict. With a negative weight it measures a fault, and a pass is still what is desired."""
        if math.isnan(value):
            return Judgement("not_applicable")
        if math.isinf(value):
            return Judgement("error", f"the reward function {self.name} gave {value}")
        desired = value if self.weight >= 0 else as_written(1 - value)
        return Judgement("pass" if snapped(desired) >= 1 else "fail", score=desired if 0 <= desired <= 1 else None)

    def as_pair(self) -> Pair:
        plain = f"The reward function {self.name} gives 1 or more."
        return Pair(id=self.name, criterion=self.description or plain, weight=self.weight or 1.0)


def _description(function: Any) -> str:
    """The first paragraph of a function's docstring. That of a model's class says nothing of what it rewards."""
    while isinstance(function, partial):
        function = function.func
    text = inspect.getdoc(function) if inspect.isroutine(function) else None
    return " ".join((text or "").partition("\n\n")[0].split())


class RewardFunctions:
    """A trainer's reward functions. `values` hold one number for each, in TRL's order, with NaN for its None."""

    def __init__(self, trainer: Any) -> None:
        self.by_name: dict[str, RewardFunction] = {}
        given = zip(trainer.reward_func_names, trainer.reward_funcs, trainer.reward_weights.tolist(), strict=True)
        for number, (name, function, weight) in enumerate(given, 1):
            name = name or "reward"
            while name in self.by_name:  # Every lambda has the same name.
                name = f"{name}-{number}"
            self.by_name[name] = RewardFunction(name, as_written(weight), _description(function))

    def _paired(self, values: Sequence[float]) -> list[tuple[RewardFunction, float]]:
        return list(zip(self.by_name.values(), values, strict=True))

    def outcome(self, values: Sequence[float]) -> Mapping[str, Any]:
        """An episode's `reward`, `terms` and `error`. There is no reward unless a function with a weight gave one."""
        given = [(function, value) for function, value in self._paired(values) if math.isfinite(value)]
        error = next(filter(None, (function.judgement(value).reason for function, value in self._paired(values))), None)
        weighted = [function.weight * value for function, value in given if function.weight]
        reward = as_written(math.fsum(weighted)) if weighted and not error else None
        return {"reward": reward, "terms": {function.name: value for function, value in given}, "error": error}

    def verdicts(self, rollout: Rollout, values: Sequence[float]) -> list[Verdict]:
        judged = ((function.name, function.judgement(value)) for function, value in self._paired(values))
        place = {"rollout": rollout.id, "step": rollout.step, "split": rollout.split, "judge": JUDGE}
        return [
            Verdict(rubric=name, outcome=outcome, score=score, cause=cause, **place)
            for name, (outcome, cause, score) in judged
        ]

    def judge(self, rollout: Rollout, rubric: Rubric) -> Any:
        """A recipe's judge. It reads what TRL computed, so no function runs twice."""
        function = self.by_name.get(rubric.id)
        if function is None:
            return NotImplemented
        return function.judgement((rollout.terms or {}).get(rubric.id, math.nan))
