"""Langfuse's traces with their observations, as its interface downloads them or its API returns them."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import Field

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ...schemas.values import Message, parsed
from ..files.source import Source
from .entries import hide_keys
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, dig, finite, first_of, listed, scalars_in
from .messages import reply_in, request_in, tools_in
from .protocol import Entry
from .span_attributes import messages_of, tools_of, with_instructions
from .traces import Call, Conversation, Span, ancestors, conversation_entry, conversations_in

NAME: str = "langfuse"
LACKS: str = "verdicts, task ids or steps, and no rewards unless a score is named `reward`"


class _Observation(Loose):
    id: str
    type: str
    parent: str | None = Field(None, alias="parentObservationId")
    start: datetime = Field(alias="startTime")
    model: str | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None
    usage: Object = Field(default_factory=dict)
    usage_details: Object = Field(default_factory=dict, alias="usageDetails")
    level: str | None = None
    status: AnyText = Field(None, alias="statusMessage")


class _Score(Loose):
    name: str
    value: Any = None
    text: AnyText = Field(None, alias="stringValue")
    data_type: str | None = Field(None, alias="dataType")
    source: str | None = None
    comment: AnyText = None
    observation: str | None = Field(None, alias="observationId")

    @property
    def number(self) -> float | None:
        return None if self.data_type == "CATEGORICAL" else finite(self.value)

    def as_noted(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True) | {
            "value": self.value if isinstance(self.value, str) else self.number
        }


class _Trace(Loose):
    id: str
    name: str | None = None
    session: str | None = Field(None, alias="sessionId")
    latency: Any = None
    observations: Annotated[list[_Observation], NoneIsEmpty] = Field(default_factory=list)
    scores: Annotated[list[_Score], NoneIsEmpty] = Field(default_factory=list)


def _traces(record: Any) -> list[Any]:
    """The traces in a record, each with its observations and scores. The API lists traces under `data`."""
    if isinstance(dig(record, "trace"), dict):
        return [record["trace"] | {name: record[name] for name in ("observations", "scores") if record.get(name)}]
    return record["data"] if isinstance(dig(record, "data"), list) and "id" not in record else [record]


def recognises(source: Source) -> bool:
    first = next((one for one in _traces(source.first) if isinstance(one, dict)), {})
    observations = listed(dig(first, "observations"))
    if observations and isinstance(observations[0], dict):
        return all(observations[0].get(name) for name in ("startTime", "type"))
    is_of_a_project = dig(first, "projectId") and "observations" in first | source.first
    return bool(is_of_a_project) or source.first.keys() == {"trace", "observations"}


def _is_definition(message: Message) -> bool:
    """LangChain's integration lists each tool that was offered as a message from the role `tool`."""
    content = parsed(message.get("content")) if message["role"] == "tool" else None
    return "tool_call_id" not in message and dig(content, "function", "parameters") is not None


def _call(observation: _Observation, attributes: dict[str, Any]) -> Call:
    request = parsed(observation.input)
    response = parsed(observation.output)
    # A span's own attributes are kept in the metadata, and are more exact than what Langfuse made of them.
    sent, reply = messages_of(attributes)
    sent = sent or request_in(observation.input)
    definitions = [message["content"] for message in sent if _is_definition(message)]
    sent = [message for message in sent if not _is_definition(message)]
    usage = {name: parsed(count) for name, count in (observation.usage | observation.usage_details).items()}
    return Call(
        with_instructions(sent, attributes.get("gen_ai.system_instructions") or dig(response, "instructions")),
        reply or reply_in(observation.output),
        tools_of(attributes) or tools_in(dig(request, "tools") or dig(response, "tools") or definitions),
        model=observation.model,
        input_tokens=_tokens(usage, "input", "prompt_tokens"),
        output_tokens=_tokens(usage, "output", "completion_tokens"),
        error=(observation.status or "the model call failed") if observation.level == "ERROR" else None,
    )


def _tokens(usage: dict[str, Any], side: str, other_name: str) -> int | None:
    """Langfuse counts cached and reasoning tokens apart, under names such as `output_reasoning_tokens`."""
    plain = as_count(first_of(usage, side, other_name, f"{side}_tokens"))
    apart = [
        as_count(count) or 0
        for name, count in usage.items()
        if name.startswith(f"{side}_") and name != f"{side}_tokens"
    ]
    return plain if plain is None or side not in usage else plain + sum(apart)


def _span(source: Source, observation: _Observation) -> Span:
    attributes = parsed(dig(parsed(observation.metadata), "attributes"))
    call = None
    if observation.type == "GENERATION":
        hide_keys(source, parsed(observation.input))
        call = _call(observation, attributes if isinstance(attributes, dict) else {})
    start = observation.start.replace(tzinfo=observation.start.tzinfo or UTC).timestamp()
    return Span(observation.id, observation.parent, start, observation.type in ("TOOL", "RETRIEVER"), call)


def _owner(score: _Score, conversations: list[Conversation], spans: dict[str, Span]) -> Conversation:
    """The conversation that a score is about: the longest under its observation, or else in the trace."""

    def is_under_it(call: str) -> bool:
        return score.observation in (call, *(span.id for span in ancestors(spans[call], spans)))

    under = [one for one in conversations if any(map(is_under_it, one.calls))]
    return max(under or conversations, key=lambda one: len(one.calls))


def _entries(source: Source, place: str, trace: _Trace) -> Iterator[Entry]:
    spans = {observation.id: _span(source, observation) for observation in trace.observations}
    conversations = conversations_in(source, place, spans)
    about = scalars_in({"name": trace.name, "session": trace.session, "latency": trace.latency, "spans": len(spans)})
    for conversation in conversations:
        scores = [score for score in trace.scores if _owner(score, conversations, spans) is conversation]
        terms = {score.name: score.number for score in scores if score.number is not None}
        reward = terms.pop("reward", None)
        if len({score.number for score in scores if score.name == "reward"}) > 1:
            source.warn("rewards", f"{place}: of several scores named `reward`, the last counts. `details` has all.")
        names = sorted({score.name for score in scores} - {"reward"})
        if names:
            source.warn(
                "scores",
                f"{place}: Langfuse does not say whether a high score is good, so its scores ({', '.join(names):.200}) "
                "are no verdicts. They are in `terms` and `details.scores`, of the longest conversation in question.",
            )
        noted = [score.as_noted() for score in scores]
        details = about | ({"scores": noted} if noted else {})
        yield conversation_entry(source, place, trace.id, conversation, details, reward=reward, terms=terms)


def read(source: Source) -> Iterator[Entry]:
    for place, record in source.records():
        for given in _traces(record):
            if any(isinstance(one, str) for one in listed(dig(given, "observations"))):
                raise BadInput(f"{place}: this trace has only its observations' ids. Fetch each trace by its own id.")
            trace = validated(_Trace, given, place)
            for holder in (given, *listed(given.get("observations"))):
                hide_keys(source, {name: value for name, value in holder.items() if name not in ("input", "output")})
            yield from _entries(source, place, trace)
