"""A user's reward function, which scores a finished rollout of a tool environment."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from ...judges.function import to_judgement
from ...plugins.call_thread import CallThread
from ...plugins.loading import load_object, parameters_taken
from ...plugins.parameters import NamedParameters
from ...schemas.errors import BadInput
from ...schemas.facts import Task
from ...schemas.thinking import without_thinking
from ...schemas.values import Message, plain_number
from .adapter import Score

_PARAMETERS = ("task", "messages", "answer", "rollout", "call_tool")
_OF_TRL = {"prompts", "completions", "environments"}


def final_reply(messages: Sequence[Message]) -> str:
    """The policy's last reply, less its thinking. It is empty if the rollout ended amid tool calls."""
    for message in reversed(messages):
        if message["role"] == "tool" or message.get("tool_calls"):
            break
        if message["role"] == "assistant":
            return without_thinking(message.get("content") or "")
    return ""


def row_of(task: Task) -> dict[str, Any]:
    """The task as a dataset's row, as other tools' environments and rewards expect it."""
    fields = {"id": task.id, "prompt": task.messages or task.prompt, "answer": task.answer}
    return task.data | {name: value for name, value in fields.items() if value}


class RewardFunction:
    """A function that is called by name, with what it takes. One written for TRL gets lists of one item."""

    def __init__(self, reference: str, setting: str, folder: Path, further: Sequence[str] = ()) -> None:
        self._reference = reference
        self._function = load_object(reference, setting, folder)
        if not callable(self._function):
            raise BadInput(f"{setting}: {reference} is not a function.")
        self._parameters = NamedParameters(self._function)
        self._is_for_trl = not _OF_TRL.isdisjoint(self._parameters.hints)
        if not self._is_for_trl:
            parameters_taken(self._function, [*_PARAMETERS, *further], setting)

    async def score(self, thread: CallThread, offered: Mapping[str, Any]) -> Score:
        arguments = self._parameters.taken_from(_as_a_batch(offered) if self._is_for_trl else offered)
        value = await thread.call(self._function, **arguments)
        if self._is_for_trl:
            if not hasattr(value, "__len__") or len(value) != 1:
                raise TypeError(f"{self._reference} should return a list with one reward for each completion")
            value = value[0]
        return as_score(value, self._reference)


def _as_a_batch(offered: Mapping[str, Any]) -> dict[str, list[Any]]:
    columns = row_of(offered["task"])
    columns.pop("prompt", None)
    start = offered["rollout"].prompt_messages
    columns |= {"prompts": offered["messages"][:start], "completions": offered["messages"][start:]}
    if "environment" in offered:
        columns["environments"] = offered["environment"]
    return {name: [value] for name, value in columns.items()}


def as_score(value: Any, source: str) -> Score:
    """Reads a number, None, a dict of a `reward` and further terms, or what a judge function returns."""
    if isinstance(value, Mapping) and "reward" in value:
        terms = {str(name): _number(amount, source) for name, amount in value.items() if name != "reward"}
        return Score(as_score(value["reward"], source).reward, terms)
    if isinstance(value, tuple) and len(value) == 2:  # With a reason.
        return Score(as_score(value[0], source).reward, details={"reward_reason": str(value[1])})
    if isinstance(plain_number(value), Real):
        return Score(_number(value, source))
    judgement = to_judgement(value)
    if judgement.outcome == "error":
        raise TypeError(f"{source} should return a number, not {value!r:.200}")
    if judgement.outcome == "not_applicable":
        return Score()
    return Score(float(judgement.outcome == "pass") if judgement.score is None else judgement.score)


def _number(value: Any, source: str) -> float:
    value = plain_number(value)
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{source} should return finite numbers, not {value!r:.200}")
    return float(value)


def summed(scores: Sequence[Score]) -> Score:
    rewards = [score.reward for score in scores if score.reward is not None]
    terms = {name: amount for score in scores for name, amount in (score.terms or {}).items()}
    details = {name: value for score in scores for name, value in (score.details or {}).items()}
    return Score(sum(rewards) if rewards else None, terms, details)
