"""Makes rollouts of a trace: a tree of spans, in which each model call repeats the conversation so far."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...schemas.values import Message
from ..files.source import Source
from .entries import entry
from .fields import as_count, dig, scalars_in
from .messages import prompt_length, task_of, text_of
from .protocol import Entry

_INSTRUCTING = ("system", "developer")


@dataclass
class Call:
    """One request to a model, with its reply."""

    sent: list[Message]
    reply: list[Message]
    tools: list[dict[str, Any]]
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    error: str | None = None
    response_id: str | None = None


@dataclass
class Span:
    id: str
    parent: str | None
    start: float
    is_tool: bool = False
    call: Call | None = None


@dataclass
class Conversation:
    """The calls that continue one another, by their spans' ids, and the transcript that they make."""

    calls: dict[str, Call] = field(default_factory=dict[str, Call])
    messages: list[Message] = field(default_factory=list[Message])

    @property
    def last(self) -> Call:
        return next(reversed(self.calls.values()))


def ancestors(span: Span, spans: Mapping[str, Span]) -> Iterator[Span]:
    seen = {span.id}
    while span.parent and span.parent in spans and span.parent not in seen:
        span = spans[span.parent]
        seen.add(span.id)
        yield span


def _wrappers(span: Span, spans: Mapping[str, Span]) -> Iterator[Span]:
    """The spans around a call that may record it again. One around a tool that calls a model is another call."""
    for outer in ancestors(span, spans):
        if outer.is_tool:
            return
        if outer.call:
            yield outer


def _starts_with(messages: list[Message], start: list[Message]) -> bool:
    gist = _gist(start)
    return bool(gist) and _gist(messages)[: len(gist)] == gist


def _complete(call: Call, copy: Call) -> None:
    for name in ("model", "input_tokens", "output_tokens"):
        if getattr(call, name) is None:
            setattr(call, name, getattr(copy, name))


def _copies(source: Source, place: str, spans: Mapping[str, Span]) -> set[str]:
    """The spans that only record again what is inside them. One around a single call gives it what that lacks."""
    within: dict[str, list[Call]] = defaultdict(list)
    for span in spans.values():
        if span.call and (span.call.sent or span.call.reply):
            for outer in _wrappers(span, spans):
                within[outer.id].append(span.call)
    copies: set[str] = set()
    for span_id, inner in within.items():
        outer = spans[span_id].call
        if outer is None or (outer.reply and any(_starts_with(one.sent, outer.sent + outer.reply) for one in inner)):
            continue  # A call that another goes on from is its parent in some frameworks.
        copies.add(span_id)
        shares = (_starts_with(one.sent, outer.sent) or _starts_with(one.reply, outer.reply) for one in inner)
        if (outer.sent or outer.reply) and not any(shares):
            source.warn(
                "wrappers",
                f"{place}: the messages of spans around model calls, such as {span_id:.80}, are left out.",
            )
        elif all(one.reply == inner[0].reply for one in inner):
            for one in inner:
                _complete(one, outer)
    return copies


def _calls(source: Source, place: str, spans: Mapping[str, Span]) -> dict[str, Call]:
    """Each model call once, in order of time. Of nested spans, the innermost that has messages stands for it."""
    ordered = sorted(spans.values(), key=lambda span: (span.start, len(span.call.sent) if span.call else 0))
    copies = _copies(source, place, spans)
    calls: dict[str, Call] = {}
    responses: list[tuple[str, list[Message]]] = []
    for span in ordered:
        call = span.call
        if call is None or span.id in copies or (call.response_id, call.reply) in responses:
            continue
        if call.sent or call.reply:
            calls[span.id] = call
            responses += [(call.response_id, call.reply)] if call.response_id else []
        elif outer := next((one.call for one in _wrappers(span, spans) if one.id in calls), None):
            _complete(outer, call)
        elif not any(one.call and one.call.sent for one in _wrappers(span, spans)):
            source.warn(
                "no messages",
                f"{place}: model calls that were recorded without their messages, such as {span.id:.80}, are left out. "
                "Record or export them with their input and output.",
            )
    return calls


def _gist(messages: list[Message]) -> list[Any]:
    """What stays the same when a framework sends messages again, but for the instructions."""
    return [
        (one["role"], text_of(one.get("content")).strip(), [dig(call, "function", "name") for call in _made(one)])
        for one in messages
        if one["role"] not in _INSTRUCTING
    ]


def _made(message: Message) -> list[Any]:
    return message.get("tool_calls", [])


def _instructions(messages: list[Message]) -> list[Message]:
    return [message for message in messages if message["role"] in _INSTRUCTING]


def _continued(call: Call, conversations: list[Conversation]) -> tuple[Conversation, list[Message]] | None:
    """The conversation that a call goes on with, and its transcript up to the call's reply."""
    sent = _gist(call.sent)
    for one in reversed(conversations):
        so_far = _gist(one.messages)
        if so_far and sent[: len(so_far)] == so_far:
            return one, call.sent
    news = [message for message in call.sent if message["role"] not in _INSTRUCTING]
    answered = news[0].get("tool_call_id") if news else None
    for one in reversed(conversations):
        # Where the server keeps the history, a call sends only the tools' results.
        if answered and any(dig(made, "id") == answered for reply in one.last.reply for made in _made(reply)):
            return one, one.messages + news
        # The framework may have reworded the model's last reply.
        asked = _gist(one.last.sent)
        if asked and sent[: len(asked)] == asked and any(role == "assistant" for role, *_ in sent[len(asked) :]):
            return one, call.sent
    return None


def _results(conversation: Conversation) -> int:
    return sum(message["role"] == "tool" for message in conversation.messages)


def conversations_in(source: Source, place: str, spans: Mapping[str, Span]) -> list[Conversation]:
    """A trace's conversations, in the order in which they began. It warns of all that they do not hold."""
    conversations: list[Conversation] = []
    for span_id, call in _calls(source, place, spans).items():
        found = _continued(call, conversations)
        conversation, messages = found or (Conversation(), call.sent)
        earlier = conversation.messages
        if found is None:
            conversations.append(conversation)
        elif _instructions(earlier) != _instructions(messages) or (
            _gist(earlier) and not _starts_with(messages, earlier)
        ):
            source.warn(
                "rewritten",
                f"{place}: the instructions or a reply were reworded between model calls, as before {span_id:.80}. "
                "A transcript is what its last call was sent.",
            )
        conversation.calls[span_id] = call
        conversation.messages = messages + call.reply
    if not conversations:
        source.warn("no calls", f"{place}: this trace has no model call with messages. Such traces are left out.")
    elif sum(span.is_tool for span in spans.values()) > sum(map(_results, conversations)):
        source.warn(
            "other spans",
            f"{place}: only model calls are read, so a tool's or a retriever's result is kept only where a later "
            "call was sent it.",
        )
    if len(conversations) > 1:
        source.warn(
            "conversations",
            f"{place}: this trace holds {len(conversations):,} conversations, as of several agents. Each is a rollout "
            "of its own, and `details.trace` names their trace.",
        )
    return conversations


def _total(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return as_count(sum(known)) if known else None


def conversation_entry(
    source: Source, place: str, trace: str, conversation: Conversation, details: Mapping[str, Any], **fields: Any
) -> Entry:
    """The facts of one conversation. `details` and `fields` are what its format knows besides."""
    calls = list(conversation.calls.values())
    messages = conversation.messages
    length = prompt_length(messages, examples=sum(message["role"] == "assistant" for message in calls[0].sent))
    input_tokens = _total([call.input_tokens for call in calls])
    return entry(
        source,
        place,
        task_of(messages[:length]),
        id=f"{trace}-{next(iter(conversation.calls))}",
        policy=next((call.model for call in reversed(calls) if call.model), None),
        error=conversation.last.error,
        messages=messages,
        prompt_messages=length,
        tools=next((call.tools for call in reversed(calls) if call.tools), None),
        generated_tokens=_total([call.output_tokens for call in calls]),
        details=scalars_in({"trace": trace, "model_calls": len(calls), "input_tokens": input_tokens}) | dict(details),
        **fields,
    )
