"""The environment `qa`: one question and one reply, which earns 1 if it gives the task's answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...importers.tasks.harbor_folder import is_from_harbor
from ...schemas.facts import Task
from ...schemas.values import Message
from .answers import is_prose, is_right
from .protocol import Step, opening_messages, why_no_opening


class QuestionAnswering:
    tools: Sequence[Mapping[str, Any]] = ()

    def __init__(self, system: str = "") -> None:
        self._system = system
        self._answer: str | None = None

    @staticmethod
    def problem_with(task: Task) -> str | None:
        if is_from_harbor(task):
            return 'this is a Harbor task, which needs env.name = "harbor"'
        return why_no_opening(task)

    @staticmethod
    def why_unscored(task: Task) -> str | None:
        if not task.answer:
            return "the environment 'qa' needs an 'answer'"
        if is_prose(task.answer):
            return (
                "its 'answer' is prose, which the environment 'qa' cannot compare a reply with. End it with a line "
                "such as '#### 42', or leave the reward to rubrics, as the recipe ruscarl does"
            )
        return None

    async def reset(self, task: Task, seed: int) -> list[Message]:
        self._answer = None if self.why_unscored(task) else task.answer
        return opening_messages(task, self._system)

    async def step(self, message: Message) -> Step:
        if self._answer is None:
            return Step(done=True)
        return Step(reward=float(is_right(message["content"], self._answer)), done=True)

    async def close(self) -> None:
        pass
