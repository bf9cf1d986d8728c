"""One rollout in the making: its environment, its messages and its tokens."""

import inspect
import json
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from ...schemas.calls import Episode, RolloutRequest
from ...schemas.values import Message, to_json
from ..environments.protocol import Environment, Step
from .chat import Chat, with_system_text
from .engine import Completion
from .tool_calls import MalformedCall, Tools, assistant_message


async def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


def _messages(value: Any, source: str) -> list[Message]:
    listed = (
        [{"role": "user", "content": value}]
        if isinstance(value, str)
        else [value]
        if isinstance(value, Mapping)
        else value
    )
    if not isinstance(listed, list | tuple) or not all(isinstance(one, Mapping) and "role" in one for one in listed):
        raise TypeError(f"{source} should give a list of messages, each with a role, not {value!r:.200}")
    return json.loads(to_json(listed))


def _as_step(value: Any) -> Step:
    if isinstance(value, Mapping) and value.keys() <= set(Step._fields):
        value = Step(**value)
    if not isinstance(value, tuple) or len(value) != len(Step._fields):
        raise TypeError(f"step() should return Step(messages, reward, done), not {value!r:.200}")
    messages, reward, done = value
    return Step(_messages(messages or [], "step()"), None if reward is None else float(reward), bool(done))


class Play:
    """The async methods run in the environment's thread and change nothing here but `_environment`."""

    def __init__(self, request: RolloutRequest, chat: Chat) -> None:
        self.request = request
        self._chat = chat
        self._environment: Environment | None = None
        self._tools: Tools = ()
        self.messages: list[Message] = []
        self.token_ids: list[int] = []
        self._loss_mask: list[bool] = []
        self._logprobs: list[float] = []
        self._rewards: list[float] = []
        self._unread: list[Message] = []
        self.turns = 0
        self.error: str | None = None
        self.truncated = False
        self.done = False

    @property
    def generated_tokens(self) -> int:
        return sum(self._loss_mask)

    async def reset(self, make_environment: Callable[[], Environment]) -> tuple[list[Message], Tools]:
        environment = self._environment = make_environment()
        task = self.request.task.model_copy(deep=True)
        messages = _messages(await _called(environment.reset, task, self.request.group_seed), "reset()")
        if guidance := self.request.guidance:
            guide = getattr(environment, "guide", with_system_text)
            messages = _messages(await _called(guide, messages, guidance), "guide()")
        return messages, list(getattr(environment, "tools", None) or ())

    async def step(self, message: Message) -> Step:
        assert self._environment is not None
        return _as_step(await _called(self._environment.step, deepcopy(message)))

    async def close(self) -> None:
        if close := getattr(self._environment, "close", None):
            await _called(close)

    def begin(self, opening: tuple[list[Message], Tools]) -> None:
        messages, self._tools = opening
        self.messages, ids = self._chat.opening(messages, self._tools)
        self.extend(ids)

    def unread_ids(self) -> list[int]:
        return self._chat.continuation(self.token_ids[-1], self._unread) if self.turns else []

    def extend(self, ids: list[int], logprobs: list[float] | None = None) -> None:
        self.token_ids += ids
        self._loss_mask += [logprobs is not None] * len(ids)
        self._logprobs += logprobs or [0.0] * len(ids)

    def take_reply(self, completion: Completion) -> Message | None:
        """The message for the environment, or None if it was malformed and has been answered here."""
        self.extend(completion.token_ids, completion.logprobs)
        self.turns += 1
        self.truncated = completion.token_ids[-1] not in self._chat.end_ids
        text = self._chat.text(completion.token_ids)
        try:
            self.messages.append(
                assistant_message(text, self._tools, self.turns, starts_thinking=self._chat.opens_thinking)
            )
        except MalformedCall as error:
            self.messages.append({"role": "assistant", "content": text})
            self.take_step(Step([{"role": "tool", "content": str(error)}]))
            return None
        return self.messages[-1]

    def take_step(self, step: Step) -> None:
        self._unread = list(step.messages)
        self.messages += step.messages
        self._rewards += [] if step.reward is None else [step.reward]
        self.done = step.done

    def run_out(self) -> None:
        """Using up the turns or the tokens is the policy's failure, so it scores 0 and is not merely absent."""
        self.truncated = self.done = True
        self._rewards.append(0.0)

    def fail(self, cause: str) -> None:
        self.error, self.done = cause, True

    def episode(self) -> Episode:
        return Episode(
            messages=self.messages,
            reward=sum(self._rewards) if self._rewards else None,
            error=self.error,
            truncated=self.truncated,
            token_ids=self.token_ids,
            loss_mask=self._loss_mask,
            logprobs=self._logprobs,
        )
