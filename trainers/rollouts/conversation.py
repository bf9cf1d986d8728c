"""A conversation with the policy: what a rollout needs of one, whether the model deals in tokens or in messages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from ...schemas.tokens import Array
from ...schemas.values import Message
from .template import Tools

T = TypeVar("T")


class EnvironmentCall(NamedTuple):
    """A function for the scheduler to run in the rollout's own thread. `name` is for messages."""

    name: str
    function: Callable[[], Any]


# Hands a prompt to the engine. The scheduler calls it when the batch is ready.
Submission = Callable[[], Future[Any]]
# A generator that yields what it waits for. The scheduler sends the result back in.
Play = Generator[EnvironmentCall | Submission, Any, T]
Edit = Callable[[Sequence[Message]], list[Message]]


class Turn(NamedTuple):
    """How to sample one reply. `stop` and `options` are from an agent's request, and the latter for a served model."""

    max_tokens: int
    seed: int
    group_seed: int
    stop: Sequence[str] = ()
    options: Mapping[str, Any] = MappingProxyType({})
    number: int = 1  # Among the rollout's turns, which makes the ids of its tool calls unique.


class Reply(NamedTuple):
    """What the policy said. If its tool call cannot be made, that is in the content, and `complaint` says why."""

    message: Message
    prompt_tokens: int
    generated_tokens: int
    is_cut_off: bool
    complaint: str | None = None


class TurnFailed(Exception):
    """No reply can be had, through no fault of the policy's. The message is the cause that is recorded."""


class ContextFull(TurnFailed):
    """The conversation is longer than the model reads."""


class Conversation(ABC):
    """Messages that only grow. `messages` are as the model gets them, its replies included."""

    messages: list[Message]
    tools: Tools

    @abstractmethod
    def reply(self, turn: Turn) -> Play[Reply]:
        """Samples a reply to the messages that were appended since the last, and appends it. May raise `TurnFailed`."""

    def token_arrays(self, turns: int | None = None) -> dict[str, Array]:
        """`token_ids`, `loss_mask` and `logprobs`, up to the end of so many replies. Empty if they are not known."""
        return {}

    def ids_between_replies(self, edit: Edit) -> list[list[int]]:
        """The ids from each reply to the next, had the messages there been edited. Empty if ids are not known."""
        return []


Converse = Callable[[Sequence[Message], Tools], Conversation]
