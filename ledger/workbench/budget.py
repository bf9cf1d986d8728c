"""What `grade` has spent, and whether the next request still fits its limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...judges.llm.judge import LlmJudge
from ...judges.llm.usage import Usage, counted_usage, estimated_usage
from ...judges.panel import Judged
from ...schemas.calls import Case, Judge
from ...schemas.errors import BadInput
from ...schemas.facts import ModelCall


class Budget:
    """Counts the usage of a panel's models, and holds it to `cost` and `requests`.

    A job is started only if its estimate fits beside those under way. Estimates are scaled by the largest ratio of
    true to estimated cost so far, so under a limit on cost, jobs go alone until one has cost something.
    """

    def __init__(self, judges: Mapping[str, Judge], cost: float | None = None, requests: int | None = None) -> None:
        self._models = {name: judge for name, judge in judges.items() if isinstance(judge, LlmJudge)}
        unpriced = [name for name, judge in self._models.items() if judge.settings.input_price is None]
        self.has_prices = bool(self._models) and not unpriced
        for limit in (cost, requests):
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise BadInput(f"A budget is a number from 0 up, and not {limit!r:.60}.")
        if cost is not None and unpriced:
            raise BadInput(
                f"A budget needs prices: give the judge {unpriced[0]!r} an input_price and an output_price, "
                "each for a million tokens. Or limit the number of requests."
            )
        self._cost = math.inf if cost is None else cost
        self._requests = math.inf if requests is None else requests
        self._is_limited = cost is not None or requests is not None
        self._under_way: dict[int, Usage] = {}
        self._scale: float | None = None
        self.spent = Usage()

    def estimate(self, cases: Sequence[Case]) -> Usage:
        """What the panel's first model would take, if no judge before it answered and none after it had to."""
        model = next(iter(self._models.values()), None)
        asked = [replace(case, rubrics=[rubric for rubric in case.rubrics if not rubric.call]) for case in cases]
        return sum((estimated_usage(model, case) for case in asked), Usage()) if model else Usage()

    def covers(self, usage: Usage) -> bool:
        """Whether there is room for this, beside what has been spent."""
        total = self.spent + usage
        return total.cost <= self._cost and total.requests <= self._requests

    def reserve(self, cases: Sequence[Case]) -> bool:
        """Sets aside what these cases will take, unless there is no room for that now."""
        if not self._is_limited:
            return True
        estimate = self.estimate(cases)
        if self._cost < math.inf and estimate.cost and self._scale is None and self._under_way:
            return False
        planned = sum(self._under_way.values(), estimate)
        if not self.covers(replace(planned, cost=planned.cost * (self._scale or 1))):
            return False
        self._under_way[id(cases)] = estimate
        return True

    def settle(self, cases: Sequence[Case], answers: Sequence[Judged]) -> None:
        """Counts what the cases took, in place of what was set aside."""
        calls = [one for one in answers if isinstance(one, ModelCall)]
        used = Usage()
        for name, model in self._models.items():
            used += counted_usage(model.settings, (call for call in calls if call.judge == name))
        if any(call.raw is not None and call.prompt_tokens is None for call in calls):  # The server counts no tokens.
            used = replace(self.estimate(cases), requests=used.requests)
        self.spent += used
        estimate = self._under_way.pop(id(cases), None)
        if estimate and estimate.cost and used.cost:
            self._scale = max(self._scale or 0, used.cost / estimate.cost)
