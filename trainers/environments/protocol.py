"""The `Environment` protocol, and the conversion of the looser values that an environment may return."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from ...plugins.worker import called
from ...schemas.facts import Task
from ...schemas.values import Message, to_json


class Step(NamedTuple):
    """An environment's answer to one message. A rollout's reward and terms are the sums over its steps."""

    messages: Sequence[Message] = ()
    reward: float | None = None
    done: bool = False
    terms: Mapping[str, float] | None = None


class Environment(Protocol):
    """One instance serves one rollout, in a thread of its own.

    It may also have `guide(messages, text)`, which returns the opening messages with the guidance placed in them.
    """

    tools: Sequence[Mapping[str, Any]]

    async def reset(self, task: Task, seed: int) -> Sequence[Message]: ...

    async def step(self, message: Message) -> Step: ...

    async def close(self) -> None: ...


def opening_messages(task: Task, system: str = "") -> list[Message]:
    messages = list(task.messages or [{"role": "user", "content": task.prompt}])
    return [{"role": "system", "content": system}, *messages] if system else messages


def why_no_opening(task: Task) -> str | None:
    """What is wrong with a task that would give the policy an empty prompt."""
    if task.prompt or task.messages:
        return None
    return "the task has no prompt, since its user speaks first. Set env.user to have that user played"


async def close_environment(environment: Any) -> None:
    """Calls its `close`, which a user's environment may lack."""
    close = getattr(environment, "close", None)
    if close:
        await called(close)


def as_messages(value: Any, source: str) -> list[Message]:
    listed = value
    if isinstance(value, str):
        listed = [{"role": "user", "content": value}]
    elif isinstance(value, Mapping):
        listed = [value]
    if not isinstance(listed, list | tuple) or not all(isinstance(one, Mapping) and "role" in one for one in listed):
        raise TypeError(f"{source} should give a list of messages, each with a role, not {value!r:.200}")
    return json.loads(to_json(listed))


def as_step(value: Any) -> Step:
    if isinstance(value, Mapping) and value.keys() <= set(Step._fields):
        value = Step(**value)
    if not isinstance(value, tuple) or len(value) not in (3, 4):
        raise TypeError(f"step() should return Step(messages, reward, done), not {value!r:.200}")
    messages, reward, done, given = Step(*value)
    terms = {str(name): float(amount) for name, amount in (given or {}).items()}
    if not all(map(math.isfinite, terms.values())):
        raise ValueError(f"step() gave terms that are not finite: {terms!r:.200}")
    return Step(as_messages(messages or [], "step()"), None if reward is None else float(reward), bool(done), terms)
