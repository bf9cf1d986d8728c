"""One rollout in the making: its environment, its messages and its tokens."""

import json
from array import array
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from ...plugins.worker import called
from ...schemas.calls import PLAIN_PROMPT, Episode, RolloutRequest
from ...schemas.values import Message, to_json
from ..environments.loading import EnvFactory
from ..environments.protocol import Environment, Step, as_messages, as_step, close_environment
from .chat import Chat, before_the_question, with_system_text
from .engine import Completion
from .template import Tools
from .tool_calls import MalformedCall


class Opening(NamedTuple):
    messages: list[Message]
    unguided: list[Message]
    tools: Tools


class LiveRollout:
    """A rollout under way. Its async methods run in the environment's thread, and change only `_environment`."""

    def __init__(self, request: RolloutRequest, chat: Chat, env_factory: EnvFactory) -> None:
        self.request = request
        self.env_settings = env_factory.settings
        self._make_environment = env_factory.make
        self._chat = chat
        self._environment: Environment | None = None
        self.tools: Tools = ()
        self.messages: list[Message] = []
        self.token_ids = array("i")
        self._loss_mask = bytearray()
        self._logprobs = array("d")
        self._rewards: list[float] = []
        self._terms: dict[str, float] = {}
        self._prompt_fields: dict[str, Any] = {}
        self._unread: list[Message] = []
        self.turns = 0
        self.error: str | None = None
        self.truncated = False
        self.done = False

    @property
    def generated_tokens(self) -> int:
        return self._loss_mask.count(True)

    async def reset(self) -> Opening:
        environment = self._environment = self._make_environment()
        task = self.request.task.model_copy(deep=True)
        messages = unguided = as_messages(await called(environment.reset, task, self.request.group_seed), "reset()")
        if self.request.guidance:
            # An environment has no say in where a scaffold goes, since that has to be taken out again.
            guides = {"scaffold": with_system_text, "question": before_the_question}
            guide = guides.get(self.request.placement) or getattr(environment, "guide", with_system_text)
            messages = as_messages(await called(guide, deepcopy(messages), self.request.guidance), "guide()")
        return Opening(messages, unguided, json.loads(to_json(list(getattr(environment, "tools", None) or ()))))

    async def step(self, message: Message) -> Step:
        assert self._environment is not None
        return as_step(await called(self._environment.step, deepcopy(message)))

    async def close(self) -> None:
        await close_environment(self._environment)

    def begin(self, opening: Opening) -> None:
        self.tools = opening.tools
        self.messages, ids = self._chat.opening(opening.messages, self.tools)
        self.extend(ids)
        self._prompt_fields = {"prompt_messages": len(self.messages), "tools": self.tools or None}
        if self.request.placement == "scaffold":
            self._prompt_fields["plain_prompt_ids"] = self._chat.opening(opening.unguided, self.tools)[1]
        elif opening.messages != opening.unguided and hasattr(self._environment, "guide"):
            # It may have reworded the guidance, which then could not be cut out for the judge.
            self._prompt_fields["details"] = {PLAIN_PROMPT: self._chat.opening(opening.unguided, self.tools)[0]}

    def unread_ids(self) -> list[int]:
        if not self.turns:
            return []
        reply = self.messages[-len(self._unread) - 1]
        return self._chat.continuation(self.token_ids[-1], self._unread, reply.get("tool_calls", ()), self.tools)

    def extend(self, ids: list[int], logprobs: list[float] | None = None) -> None:
        self.token_ids.extend(ids)
        self._loss_mask.extend([logprobs is not None] * len(ids))
        self._logprobs.extend(logprobs or [0.0] * len(ids))

    def take_reply(self, completion: Completion) -> Message | None:
        """The message for the environment, or None if it was malformed and has been answered here."""
        prompt_ids = self.token_ids.tolist()
        self.extend(completion.token_ids, completion.logprobs)
        self.turns += 1
        self.truncated = completion.token_ids[-1] not in self._chat.end_ids
        try:
            self.messages.append(self._chat.reply(prompt_ids, completion.token_ids, self.tools, self.turns))
        except MalformedCall as error:
            self.messages.append({"role": "assistant", "content": error.content})
            self.take_step(Step([{"role": "tool", "content": str(error)}]))
            return None
        return self.messages[-1]

    def take_step(self, step: Step) -> None:
        self._unread = list(step.messages)
        self.messages += step.messages
        if step.reward is not None:
            self._rewards.append(step.reward)
        self._terms |= {name: self._terms.get(name, 0.0) + amount for name, amount in (step.terms or {}).items()}
        self.done = step.done

    def truncate(self) -> None:
        """Ends a rollout that has used up its turns or tokens. That is the policy's failure, so it scores 0."""
        self.truncated = self.done = True
        self._rewards.append(0.0)

    def fail(self, cause: str) -> None:
        self.error = cause
        self.done = True

    def episode(self) -> Episode:
        # A written task has no answer to check, so whatever the environment makes of it means nothing.
        is_scored = self._rewards and self.request.task.parent is None and self.request.role == "policy"
        tokens: dict[str, Any] = {
            "token_ids": np.asarray(self.token_ids),
            "loss_mask": np.asarray(self._loss_mask),
            "logprobs": np.asarray(self._logprobs),
        }
        return Episode(
            messages=self.messages,
            reward=sum(self._rewards) if is_scored else None,
            error=self.error,
            truncated=self.truncated,
            terms=self._terms or None,
            **tokens,
            **self._prompt_fields,
        )
