"""A conversation as one sequence of tokens, in which what the model sampled is never encoded again."""

import logging
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise

import numpy as np

from ...schemas.errors import describe
from ...schemas.tokens import Array
from ...schemas.values import Message
from .chat import Chat
from .conversation import ContextFull, Conversation, Edit, Play, Reply, Turn, TurnFailed
from .engine import Completion, Engine, Prompt, Sampling
from .template import Tools
from .tool_calls import MalformedCall

logger = logging.getLogger("rubricdb")


@cache
def _warn_of_option(name: str) -> None:
    logger.warning("The agent sets %.80r in its calls. The gateway does not apply that to a model it samples.", name)


def _unfit(error: Exception) -> TurnFailed:
    return TurnFailed(f"the environment's messages do not fit the chat template: {describe(error)}")


class TokenConversation(Conversation):
    """A conversation that an engine samples, with its token ids, loss mask and log-probabilities."""

    def __init__(
        self, engine: Engine, chat: Chat, sampling: Sampling, messages: Sequence[Message], tools: Tools
    ) -> None:
        self._engine = engine
        self._chat = chat
        self._sampling = sampling
        self.tools = tools
        try:
            self.messages, ids = chat.opening(messages, tools)
        except Exception as error:  # A template is the model's own code, and may raise anything.
            raise _unfit(error) from error
        self._token_ids = array("i")
        self._loss_mask = bytearray()
        self._logprobs = array("d")
        self._extend(ids)
        self._ends_of_replies: list[int] = []
        self._places_of_replies: list[int] = []  # Among the messages.

    def reply(self, turn: Turn) -> Play[Reply]:
        for name in turn.options:
            _warn_of_option(name)
        unread = self._unread_ids()
        length = len(self._token_ids) + len(unread)
        context = self._engine.context_tokens
        if length >= context:
            raise ContextFull(f"the prompt has {length:,} tokens, and the model reads {context:,}")
        self._extend(unread)
        prompt = Prompt(tuple(self._token_ids), min(turn.max_tokens, context - length), turn.seed, turn.group_seed)
        completion: Completion = yield partial(self._engine.submit, prompt, self._sampling)

        ids, stop = self._until_a_stop(completion.token_ids, turn.stop)
        self._extend(ids, completion.logprobs[: len(ids)])
        self._ends_of_replies.append(len(self._token_ids))
        complaint = None
        try:
            message = self._chat.reply(prompt.token_ids, ids, self.tools, turn.number, stop)
        except MalformedCall as error:
            message = {"role": "assistant", "content": error.content}
            complaint = str(error)
        self._places_of_replies.append(len(self.messages))
        self.messages.append(message)
        is_cut_off = not stop and ids[-1] not in self._chat.end_ids
        return Reply(message, length, len(ids), is_cut_off, complaint)

    def token_arrays(self, turns: int | None = None) -> dict[str, Array]:
        end = None if turns is None else self._ends_of_replies[turns - 1]
        return {
            "token_ids": np.asarray(self._token_ids[:end]),
            "loss_mask": np.asarray(self._loss_mask[:end]),
            "logprobs": np.asarray(self._logprobs[:end]),
        }

    def ids_between_replies(self, edit: Edit) -> list[list[int]]:
        between: list[list[int]] = []
        for reply, (place, following) in enumerate(pairwise(self._places_of_replies)):
            runs_into_the_next = self._loss_mask[self._ends_of_replies[reply]]  # Some templates put nothing between.
            if not runs_into_the_next:
                between.append(self._ids_after(reply, edit(self.messages[place + 1 : following])))
        return between

    def _unread_ids(self) -> list[int]:
        """The ids that close the last reply, and give the model the messages that have come since."""
        if not self._ends_of_replies:
            return []
        return self._ids_after(-1, self.messages[self._places_of_replies[-1] + 1 :])

    def _ids_after(self, reply: int, messages: Sequence[Message]) -> list[int]:
        last_id = self._token_ids[self._ends_of_replies[reply] - 1]
        calls = self.messages[self._places_of_replies[reply]].get("tool_calls", ())
        try:
            return self._chat.continuation(last_id, messages, calls, self.tools)
        except Exception as error:
            raise _unfit(error) from error

    def _extend(self, ids: list[int], logprobs: list[float] | None = None) -> None:
        self._token_ids.extend(ids)
        self._loss_mask.extend([logprobs is not None] * len(ids))
        self._logprobs.extend(logprobs or [0.0] * len(ids))

    def _until_a_stop(self, ids: list[int], stops: Sequence[str]) -> tuple[list[int], str]:
        """The ids up to the one that completes a stop text, and that text. Engines know only end tokens."""

        def first_stop(length: int) -> str:
            text = self._chat.text(ids[:length])
            return min((stop for stop in stops if stop in text), key=text.index, default="")

        if not stops or not first_stop(len(ids)):
            return ids, ""
        length = bisect_left(range(len(ids)), True, key=lambda length: bool(first_stop(length)))
        return ids[:length], first_stop(length)
