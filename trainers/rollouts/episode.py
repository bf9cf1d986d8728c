"""One rollout in the making: its limits, its rewards, and the turns that it takes in an `Environment`."""

import json
import logging
from abc import ABC, abstractmethod
from copy import deepcopy
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...judges.llm.visibility import without_guidance
from ...ledger.rules.randomness import derived_seed
from ...plugins.worker import called
from ...schemas.calls import PLAIN_LENGTHS, PLAIN_PROMPT, Episode, RolloutRequest
from ...schemas.values import SCAFFOLDS, Message, to_json
from ..environments.adapter import Score, ScoredAtTheEnd, StillWaiting
from ..environments.loading import EnvFactory
from ..environments.protocol import Step, as_messages, as_step, close_environment
from .chat import before_the_question, with_system_text
from .conversation import ContextFull, Conversation, Converse, EnvironmentCall, Play, Reply, Turn
from .template import Tools

logger = logging.getLogger("rubricdb")


@cache
def _warn_of_skills_not_found() -> None:
    logger.warning(
        "The environment's guide() kept a rollout's skills for later, and no later message has their text. "
        "If it showed them in other words, guidance.as_scaffold cannot take them out, and they are trained on."
    )


class LiveRollout(ABC):
    """A rollout under way. Its async methods run in the environment's thread, and change only `_environment`."""

    grace_s = 1.0  # The least time that `close` gets, and all that it gets after a timeout.

    def __init__(self, request: RolloutRequest, converse: Converse, env_factory: EnvFactory) -> None:
        self.request = request
        self.env_settings = env_factory.settings
        self._converse = converse
        self._make_environment = env_factory.make
        self._environment: Any = None
        self._rewards: list[float] = []
        self._terms: dict[str, float] = {}
        self._details: dict[str, Any] = {}
        self._turns = 0
        self._generated_tokens = 0
        self._is_truncated = False
        self.error: str | None = None

    @abstractmethod
    def play(self) -> Play[None]:
        """Plays the rollout to its end. An environment that raises, or a `TurnFailed`, breaks it off."""

    @abstractmethod
    def _transcript(self) -> dict[str, Any]:
        """The episode's messages, tools and tokens so far."""

    def failed(self, call: str, cause: str) -> str:
        """The error to record if this call to the environment raised."""
        return f"the environment's {call} failed: {cause}"

    def timed_out(self, call: str) -> str:
        return f"the environment's {call} timed out after {self.env_settings.timeout_s:g} s"

    async def close(self) -> None:
        await close_environment(self._environment)

    def episode(self) -> Episode:
        # A written task has no answer to check, so whatever the environment makes of it means nothing.
        is_scored = self._rewards and self.request.task.parent is None and self.request.role == "policy"
        fields = self._transcript()
        details = self._details | fields.pop("details", {})
        if "loss_mask" not in fields and self._turns:
            fields["generated_tokens"] = self._generated_tokens
        return Episode(
            reward=sum(self._rewards) if is_scored else None,
            error=self.error,
            truncated=self._is_truncated,
            terms=self._terms or None,
            details=details or None,
            **fields,
        )

    def _next_turn(self) -> Turn | None:
        """How to sample the next reply. None if the turns or the tokens are used up."""
        settings = self.request.settings
        left = settings.max_tokens - self._generated_tokens
        if left <= 0 or self._turns >= self.env_settings.max_turns:
            return None
        seed = derived_seed(self.request.seed, f"turn {self._turns}")
        return Turn(min(left, settings.max_turn_tokens or left), seed, self.request.group_seed, number=self._turns + 1)

    def _sample(self, conversation: Conversation, turn: Turn) -> Play[Reply]:
        reply = yield from conversation.reply(turn)
        self._turns += 1
        self._generated_tokens += reply.generated_tokens
        self._is_truncated = reply.is_cut_off
        return reply

    def _add(self, score: Score) -> None:
        if score.reward is not None:
            self._rewards.append(score.reward)
        self._terms |= {name: self._terms.get(name, 0.0) + amount for name, amount in (score.terms or {}).items()}
        self._details |= score.details or {}

    def _truncate(self) -> None:
        """Notes that the rollout has used up its turns or tokens. That is the policy's failure, so it scores 0."""
        self._is_truncated = True
        self._rewards.append(0.0)


class _Opening(NamedTuple):
    messages: list[Message]
    unguided: list[Message]
    tools: Tools


class EnvironmentRollout(LiveRollout):
    """One conversation, in which the policy and an `Environment` take turns."""

    def __init__(self, request: RolloutRequest, converse: Converse, env_factory: EnvFactory) -> None:
        super().__init__(request, converse, env_factory)
        self._conversation: Conversation | None = None
        self._prompt_fields: dict[str, Any] = {}

    def play(self) -> Play[None]:
        opening = None
        while opening is None:
            opening = yield EnvironmentCall("reset", self._try_reset)
        conversation = self._begin(opening)
        is_done = yield from self._take_turns(conversation)
        if not is_done:
            self._truncate()
        was_kept_for_later = opening.messages == opening.unguided
        if self.request.placement == "skill-scaffold" and was_kept_for_later:
            self._note_plain_turns(conversation)
        if isinstance(self._environment, ScoredAtTheEnd):
            messages = deepcopy(conversation.messages)
            self._add((yield EnvironmentCall("score", partial(self._environment.score, messages))))

    def _take_turns(self, conversation: Conversation) -> Play[bool]:
        """Returns whether the environment ended the rollout, and not a limit."""
        while turn := self._next_turn():
            try:
                reply = yield from self._sample(conversation, turn)
            except ContextFull:
                if not self._turns:
                    raise
                return False
            if reply.complaint:
                conversation.messages.append({"role": "tool", "content": reply.complaint})
                continue
            step: Step = yield EnvironmentCall("step", partial(self._step, reply.message))
            conversation.messages += step.messages
            self._add(Score(step.reward, step.terms))
            if step.done:
                return True
        return False

    async def _try_reset(self) -> _Opening | None:
        try:
            return await self._reset()
        except StillWaiting:
            await self.close()
            return None

    async def _reset(self) -> _Opening:
        environment = self._environment = self._make_environment()
        task = self.request.task.model_copy(deep=True)
        messages = unguided = as_messages(await called(environment.reset, task, self.request.group_seed), "reset()")
        if self.request.guidance:
            guides = {"scaffold": with_system_text, "question": before_the_question}
            guide = guides.get(self.request.placement) or getattr(environment, "guide", with_system_text)
            messages = as_messages(await called(guide, deepcopy(messages), self.request.guidance), "guide()")
        return _Opening(messages, unguided, json.loads(to_json(list(getattr(environment, "tools", None) or ()))))

    async def _step(self, message: Message) -> Step:
        return as_step(await called(self._environment.step, deepcopy(message)))

    def _begin(self, opening: _Opening) -> Conversation:
        conversation = self._conversation = self._converse(opening.messages, opening.tools)
        self._prompt_fields = {"prompt_messages": len(conversation.messages), "tools": opening.tools or None}
        self._note_plain_prompt(opening)
        return conversation

    def _note_plain_prompt(self, opening: _Opening) -> None:
        """Keeps the prompt without its guidance: as ids to train on, and as messages for the judge, where needed."""
        is_scaffold = self.request.placement in SCAFFOLDS
        has_own_guide = self.request.placement != "scaffold" and hasattr(self._environment, "guide")
        may_be_reworded = has_own_guide and opening.messages != opening.unguided  # Then it could not be cut out.
        if not (is_scaffold or may_be_reworded):
            return
        plain = self._converse(opening.unguided, opening.tools)
        if is_scaffold:
            self._prompt_fields["plain_prompt_ids"] = plain.token_arrays().get("token_ids")
        if may_be_reworded:
            self._details[PLAIN_PROMPT] = plain.messages

    def _note_plain_turns(self, conversation: Conversation) -> None:
        """Adds the later turns to the plain prompt, without the guidance that `guide` kept for them."""
        later = conversation.ids_between_replies(partial(without_guidance, guidance=self.request.guidance))
        if not later:
            return
        plain = [self._prompt_fields["plain_prompt_ids"], *later]
        lengths = [len(ids) for ids in plain]
        tokens_read = np.count_nonzero(conversation.token_arrays()["loss_mask"] == 0)
        if sum(lengths) == tokens_read:
            _warn_of_skills_not_found()
        self._prompt_fields["plain_prompt_ids"] = np.concatenate(plain)
        self._details[PLAIN_LENGTHS] = lengths

    def _transcript(self) -> dict[str, Any]:
        if self._conversation is None:
            return {}
        return {"messages": self._conversation.messages, **self._conversation.token_arrays(), **self._prompt_fields}
