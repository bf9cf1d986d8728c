"""Conversations as OpenAI's fine-tuning takes them: one `{"messages": [...]}` to a line."""

from collections.abc import Iterator
from itertools import takewhile

from pydantic import Field

from ...schemas.validation import validated
from ..files.source import Source
from .entries import entry
from .fields import Loose, finite, scalars_in
from .ids import Serial
from .messages import Messages, Tools, prompt_length, task_of
from .protocol import Entry

NAME: str = "openai-chat"
LACKS: str = "verdicts or steps, and no rewards unless a line has a `reward`"


class _Conversation(Loose):
    messages: Messages
    tools: Tools = Field(default_factory=list)
    functions: Tools = Field(default_factory=list)


def recognises(source: Source) -> bool:
    return isinstance(source.first.get("messages"), list)


def read(source: Source) -> Iterator[Entry]:
    serial = Serial()
    for place, record in source.records():
        chat = validated(_Conversation, record, place)
        # A reply with no weight is not trained on: it is an example.
        replies = (message for message in chat.messages if message["role"] == "assistant")
        length = prompt_length(chat.messages, len(list(takewhile(lambda reply: reply.get("weight") == 0, replies))))
        yield entry(
            source,
            place,
            task_of(chat.messages[:length]),
            id=f"chat-{serial.next(record)}",
            split="train",
            policy=record["model"] if isinstance(record.get("model"), str) else None,
            reward=finite(record.get("reward")),
            messages=chat.messages,
            prompt_messages=length,
            tools=chat.tools or chat.functions,
            details=scalars_in({"id": record.get("id")}),
        )
