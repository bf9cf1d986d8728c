from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ...schemas.facts import Task
from ...schemas.values import Message


class Step(NamedTuple):
    """An environment's answer to one message. A rollout's reward is the sum over its steps."""

    messages: Sequence[Message] = ()
    reward: float | None = None
    done: bool = False


class Environment(Protocol):
    """One instance serves one rollout, in a thread of its own.

    It may also have `guide(messages, text)`, which returns the opening messages with the guidance placed in them.
    """

    tools: Sequence[Mapping[str, Any]]

    async def reset(self, task: Task, seed: int) -> Sequence[Message]: ...

    async def step(self, message: Message) -> Step: ...

    async def close(self) -> None: ...


def opening_messages(task: Task) -> list[Message]:
    return list(task.messages or [{"role": "user", "content": task.prompt}])
