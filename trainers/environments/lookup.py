"""A two-turn task that a 135M model can learn on a CPU: look a value up with a tool, then report it."""

import re

from ...schemas.facts import Task
from ...schemas.values import Message
from .protocol import Step

_CALL = re.compile(r"lookup\(([^()\n]*)\)")
_EXAMPLE = (
    ("system", "Call lookup(name) to get the value, then answer."),
    ("user", "What is the price of tea?"),
    ("assistant", "lookup(tea)"),
    ("user", "Result: 31 (in dollars)."),
    ("assistant", "The answer is 31."),
)


class Lookup:
    """Rewards the right key, then an answer whose only number is the right one. A looser reward gets hacked."""

    tools = ()

    def __init__(self) -> None:
        self._guidance = ""
        self._looked_up = False

    @staticmethod
    def problem_with(task: Task) -> str | None:
        if task.prompt and (task.answer or "").isdecimal() and {"key", "unit"} <= task.data.keys():
            return None
        return "the environment 'lookup' needs a 'prompt', a 'key', a 'unit' and a whole number as the 'answer'"

    async def reset(self, task: Task, seed: int) -> list[Message]:
        self._task = task
        return [{"role": role, "content": content} for role, content in (*_EXAMPLE, ("user", task.prompt))]

    def guide(self, messages: list[Message], text: str) -> list[Message]:
        """Keeps the skills to show after the tool's result, since a model this small ignores its system prompt."""
        self._guidance = " ".join(text.split())
        return messages

    async def step(self, message: Message) -> Step:
        task = self._task
        if self._looked_up:
            return Step(reward=float(re.findall(r"\d+", message["content"]) == [task.answer]), done=True)
        call = _CALL.search(message["content"])
        if call is None or call[1].strip() != str(task.data["key"]).strip():
            return Step(reward=0.0, done=True)
        self._looked_up = True
        result = f"Result: {task.answer} (in {task.data['unit']}). {self._guidance}"
        return Step([{"role": "user", "content": result.strip()}])

    async def close(self) -> None:
        pass
