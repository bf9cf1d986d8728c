"""One question and one reply. The last number of the reply must be the last number of the answer."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from ...schemas.facts import Task
from ...schemas.values import Message
from .protocol import Step, opening_messages

_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])[-\u2212][$€£]?)?(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
)


def last_number(text: str) -> Decimal | None:
    numbers = _NUMBER.findall(text)
    return Decimal(("-" if numbers[-1][0] else "") + numbers[-1][1].replace(",", "")) if numbers else None


def is_right(reply: str, answer: str) -> bool:
    """An answer with no number in it must be given as it is, but for case and punctuation."""
    if (expected := last_number(answer)) is not None:
        return last_number(reply) == expected
    return re.findall(r"\w+|^\W+$", reply.strip().casefold()) == re.findall(r"\w+|^\W+$", answer.strip().casefold())


class QuestionAnswering:
    tools: Sequence[Mapping[str, Any]] = ()

    def __init__(self, system: str = "") -> None:
        self._system = system
        self._answer = ""

    @staticmethod
    def why_unscored(task: Task) -> str | None:
        return None if task.answer else "the environment 'qa' needs an 'answer'"

    async def reset(self, task: Task, seed: int) -> list[Message]:
        self._answer = task.answer or ""
        return ([{"role": "system", "content": self._system}] if self._system else []) + opening_messages(task)

    async def step(self, message: Message) -> Step:
        return Step(reward=float(is_right(message["content"], self._answer)) if self._answer else None, done=True)

    async def close(self) -> None:
        pass
