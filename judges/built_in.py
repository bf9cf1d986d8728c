"""The verdicts that need no judge: on expected tool calls, and on a graded rollout that gave no answer."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from ..schemas.calls import Assessment, Case, Judgement
from ..schemas.facts import Rollout
from ..schemas.pair import read_call
from .llm.grading import graded
from .llm.transcript import final_answer

Call = tuple[str, Mapping[str, Any]]
_PLACE = re.compile(r"\s*(-?\d{1,3}\.\d+)\s*,\s*(-?\d{1,3}\.\d+)\s*")
_NEARBY_DEGREES = Decimal("0.1")


def calls_made(rollout: Rollout) -> list[Call]:
    listed = (message.get("tool_calls") for message in rollout.played if message.get("role") == "assistant")
    return [read for calls in listed if isinstance(calls, list) for call in calls if (read := read_call(call))]


def _matches(expected: Any, actual: Any) -> bool:
    if not (isinstance(expected, str) and isinstance(actual, str)):
        return expected == actual and isinstance(expected, bool) == isinstance(actual, bool)
    if (here := _PLACE.fullmatch(expected)) and (there := _PLACE.fullmatch(actual)):
        return all(abs(Decimal(here[axis]) - Decimal(there[axis])) < _NEARBY_DEGREES for axis in (1, 2))
    shorter, longer = sorted((expected.strip().casefold(), actual.strip().casefold()), key=len)
    return shorter in longer and (bool(shorter) or not longer)  # Or an empty argument would match every string.


def was_made(expected: Mapping[str, Any], made: Sequence[Call]) -> bool:
    wanted = expected.get("arguments") or {}
    return any(
        name == expected.get("name") and all(key in given and _matches(wanted[key], given[key]) for key in wanted)
        for name, given in made
    )


class BuiltInJudge:
    fingerprint = "built-in-1"

    def assess(self, cases: Sequence[Case]) -> list[Assessment]:
        return [self._assess(case) for case in cases]

    def _assess(self, case: Case) -> Assessment:
        made, judgements = calls_made(case.rollout), {}
        is_unanswered = case.style.graded and not final_answer(case.rollout)
        for rubric in case.rubrics:
            if rubric.call:
                judgements[rubric.id] = Judgement("pass" if was_made(rubric.call, made) else "fail")
            elif is_unanswered:
                judgements[rubric.id] = graded(rubric, 0)._replace(reason="There is no final answer.")
        return Assessment(judgements)
