"""Conversations as OpenAI's fine-tuning takes them: one `{"messages": [...]}` to a line."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from pydantic import Field

from ...schemas.validation import validated
from ..files.source import Source
from . import mini_swe_agent
from .entries import Check, entry, from_score, hide_keys, warn_of_left_out
from .faults import is_unnamed_fault
from .fields import Loose, as_text, dig, finite, first_of, from_text, numbers_in, scalars_in
from .ids import Serial
from .messages import Messages, Tools, prompt_length, system_message, task_of
from .protocol import Entry

NAME: str = "openai-chat"
LACKS: str = "steps, and no rewards or verdicts unless a line has a `reward` or `scores`"


class _Conversation(Loose):
    messages: Messages
    tools: Tools = Field(default_factory=list)
    functions: Tools = Field(default_factory=list)


def recognises(source: Source) -> bool:
    return isinstance(source.first.get("messages"), list) and not mini_swe_agent.recognises(source)


def _scores(record: dict[str, Any]) -> dict[str, Any]:
    """Each name under `scores` with its score, which stands alone or beside a reason."""
    scores = record.get("scores")
    given = scores.items() if isinstance(scores, dict) else ()
    return {name: first_of(one, "score", "value") if isinstance(one, dict) else one for name, one in given}


def _checks(source: Source, record: dict[str, Any]) -> Iterator[Check]:
    for name, score in _scores(record).items():
        reason = first_of(dig(record, "scores", name), "reason", "explanation", "comment")
        if not is_unnamed_fault(source, name):
            yield from_score(source, name, score, as_text(reason))


def read(source: Source) -> Iterator[Entry]:
    serial = Serial()
    for place, record in source.records():
        chat = validated(_Conversation, record, place)
        hide_keys(source, record)
        messages = system_message(record.get("system")) + chat.messages
        details = scalars_in({"id": record.get("id")})
        policy = record["model"] if isinstance(record.get("model"), str) else None
        reward = finite(record.get("reward"))
        scores = _scores(record)
        found = {"model": policy, "reward": reward, "scores": scores or None} | details
        kept = {"system", *_Conversation.model_fields, *(name for name, value in found.items() if value is not None)}
        warn_of_left_out(source, place, record, kept)
        # A reply with no weight is not trained on: it is an example.
        replies = (message for message in messages if message["role"] == "assistant")
        length = prompt_length(messages, len(list(takewhile(lambda reply: reply.get("weight") == 0, replies))))
        yield entry(
            source,
            place,
            task_of(messages[:length]),
            _checks(source, record),
            judge=NAME,
            id=f"chat-{serial.next(record)}",
            split="train",
            policy=policy,
            reward=reward,
            terms=numbers_in({name: from_text(score) for name, score in scores.items()}),
            messages=messages,
            prompt_messages=length,
            tools=chat.tools or chat.functions,
            details=details,
        )
