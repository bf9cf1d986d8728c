"""Makes one rollout of an agent's calls: a transcript in the order of time, and the token sequences to train on."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...schemas.sequences import SEQUENCES, SequenceLayout
from ...schemas.thinking import without_thinking
from ...schemas.tokens import Array
from ...schemas.values import Message
from ..gateway.session import Call
from .conversation import Conversation
from .template import Tools


def _gist(message: Message) -> str:
    """What has to be equal for two messages to be the same one. Agents strip replies, and drop their thinking."""
    content = message.get("content") or ""
    if message["role"] == "assistant":
        content = without_thinking(content).strip()
    functions = (call["function"] for call in message.get("tool_calls") or ())
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return json.dumps([message["role"], content, calls], sort_keys=True)


class _Reply(NamedTuple):
    call: Call
    place: int  # In the transcript.


class AgentSequence:
    """Calls that extend each other."""

    def __init__(self, conversation: Conversation, opening: Sequence[Message], plain_prompt_ids: Array | None) -> None:
        self.conversation = conversation
        self.plain_prompt_ids = plain_prompt_ids
        self.prompt_messages = len(conversation.messages)
        self.history = list(map(_gist, opening))  # The messages as the agent has them, with no guidance.
        self.places: list[int] = []  # Of the conversation's messages, in the transcript.
        self.replies: list[_Reply] = []

    @property
    def received(self) -> list[_Reply]:
        """Its replies, less a last one that the agent had hung up on."""
        return self.replies if self.replies[-1].call.was_received else self.replies[:-1]


class AgentTranscript:
    """One rollout's calls so far: their messages in turn, and the sequences that they form."""

    def __init__(self) -> None:
        self._sequences: list[AgentSequence] = []
        self._messages: list[Message] = []
        self._owners: list[AgentSequence] = []  # For each message, the sequence that first had it.
        self._places_by_gist: dict[str, list[int]] = {}

    @property
    def has_received_replies(self) -> bool:
        return any(sequence.received for sequence in self._sequences)

    def extended_by(self, messages: Sequence[Message], tools: Tools) -> AgentSequence | None:
        """The sequence that these messages go on from, with the same tools. Of several, the latest."""
        replies = [place for place, message in enumerate(messages, 1) if message["role"] == "assistant"]
        if not replies or replies[-1] == len(messages):
            return None
        history = list(map(_gist, messages[: replies[-1]]))
        same = (one for one in reversed(self._sequences) if one.history == history and one.conversation.tools == tools)
        return next((one for one in same if one.received == one.replies), None)

    def add(self, sequence: AgentSequence, asked: Sequence[Message], call: Call) -> None:
        """Records a call with these messages, whose reply is now the last in the sequence's conversation."""
        *given, reply = sequence.conversation.messages[len(sequence.places) :]
        retold = 0 if sequence.replies else _retold(given)
        if not sequence.replies:
            self._sequences.append(sequence)
        is_first_call = not self._messages
        earlier = {gist: iter(places.copy()) for gist, places in self._places_by_gist.items()} if retold else {}
        for position, message in enumerate(given):
            place = next(earlier.get(_gist(message), iter(())), None) if position < retold else None
            if place is None:
                is_scripted = message["role"] == "assistant" and not is_first_call
                place = self._append(message | {"sampled": False} if is_scripted else message, sequence)
            sequence.places.append(place)
        sequence.places.append(self._append(reply, sequence))
        sequence.replies.append(_Reply(call, sequence.places[-1]))
        sequence.history += map(_gist, [*asked[len(sequence.history) :], reply])

    def _append(self, message: Message, sequence: AgentSequence) -> int:
        self._places_by_gist.setdefault(_gist(message), []).append(len(self._messages))
        self._messages.append(message)
        self._owners.append(sequence)
        return len(self._messages) - 1

    def episode_fields(self) -> dict[str, Any]:
        if not self._sequences:
            return {"details": {}}
        tools: list[Any] = []
        for sequence in self._sequences:
            tools += [tool for tool in sequence.conversation.tools if tool not in tools]
        fields = {"prompt_messages": self._sequences[0].prompt_messages, "tools": tools or None, "details": {}}
        return fields | {"messages": self._labelled_messages()} | self._token_fields(tools)

    def _labelled_messages(self) -> list[Message]:
        messages = list(self._messages)
        if len(self._sequences) > 1:
            numbers = {sequence: number for number, sequence in enumerate(self._sequences, 1)}
            messages = [one | {"sequence": numbers[owner]} for one, owner in zip(messages, self._owners, strict=True)]
        for sequence in self._sequences:
            for reply in sequence.replies[len(sequence.received) :]:
                messages[reply.place] = messages[reply.place] | {"received": False}
        return messages

    def _token_fields(self, tools: list[Any]) -> dict[str, Any]:
        """The sequences' tokens end to end, with the one that gave the last reply last."""
        trained = sorted((one for one in self._sequences if one.received), key=lambda one: one.received[-1].place)
        arrays = [sequence.conversation.token_arrays(len(sequence.received)) for sequence in trained]
        if not arrays or not arrays[0]:
            return {}
        fields: dict[str, Any] = {name: np.concatenate([own[name] for own in arrays]) for name in arrays[0]}
        plain = [sequence.plain_prompt_ids for sequence in trained if sequence.plain_prompt_ids is not None]
        if plain:
            fields["plain_prompt_ids"] = np.concatenate(plain)
        layouts = [_layout(one, len(own["token_ids"]), tools) for one, own in zip(trained, arrays, strict=True)]
        if len(layouts) > 1 or layouts[0]["messages"] != list(range(len(self._messages))):
            fields["details"] = {SEQUENCES: layouts}
        return fields


def _retold(opening: Sequence[Message]) -> int:
    """How many of a new sequence's messages may repeat earlier calls: its system prompt, and up to its last reply."""
    old = [place for place, message in enumerate(opening, 1) if message["role"] == "assistant"]
    return max(old, default=int(opening[0]["role"] == "system"))


def _layout(sequence: AgentSequence, tokens: int, tools: list[Any]) -> SequenceLayout:
    return {
        "tokens": tokens,
        "plain_prompt_tokens": 0 if sequence.plain_prompt_ids is None else len(sequence.plain_prompt_ids),
        "messages": sequence.places[: sequence.places.index(sequence.received[-1].place) + 1],
        "prompt_messages": sequence.prompt_messages,
        "tools": [tools.index(tool) for tool in sequence.conversation.tools],
    }
