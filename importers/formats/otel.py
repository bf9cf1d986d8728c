"""OpenTelemetry spans: OTLP's JSON, the collector's JSON Lines, and what Tempo and Jaeger export."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from pydantic import AliasChoices, Field

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ..files.source import Reading, Source
from .entries import hide_keys
from .fields import Loose, Object, Objects, as_text, dig, first_of, listed
from .protocol import Entry
from .span_attributes import call_of, is_tool
from .traces import Span, conversation_entry, conversations_in

NAME: str = "otel"
LACKS: str = "rewards, verdicts, task ids or steps"

_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")
_OTHER_SIGNALS = ("resourceLogs", "resourceMetrics")
_FAILED = (2, "STATUS_CODE_ERROR", "ERROR")


class _Span(Loose):
    """The second name of a field is Jaeger's."""

    trace: str = Field(validation_alias=AliasChoices("traceId", "traceID"))
    id: str = Field(validation_alias=AliasChoices("spanId", "spanID"))
    parent: str | None = Field(None, alias="parentSpanId")
    references: Objects = Field(default_factory=list)
    start: Any = Field(None, validation_alias=AliasChoices("startTimeUnixNano", "startTime"))
    attributes: Objects = Field(default_factory=list, validation_alias=AliasChoices("attributes", "tags"))
    events: Objects = Field(default_factory=list)
    status: Object = Field(default_factory=dict)


def _resources(record: Any) -> list[Any] | None:
    """The groups of spans in a record. None if it is of another kind."""
    found = first_of(dig(record, "trace") or record, "resourceSpans", "batches")
    if isinstance(found, list) and all(isinstance(one, dict) and _is_resource(one) for one in found[:1]):
        return found
    traces = [one for one in listed(dig(record, "data") or record) if dig(one, "traceID") and "spans" in one]
    return [{"scopeSpans": traces}] if traces else None


def _is_resource(group: dict[str, Any]) -> bool:
    return any(name in group for name in ("resource", "scopeSpans", "instrumentationLibrarySpans"))


def recognises(source: Source) -> bool:
    return _resources(source.first) is not None or any(name in source.first for name in _OTHER_SIGNALS)


def _value(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    if "arrayValue" in given:
        return [_value(item) for item in listed(dig(given, "arrayValue", "values"))]
    if "kvlistValue" in given:
        return _attributes(dig(given, "kvlistValue", "values"))
    return next(iter(given.values()), None)


def _attributes(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value")) for pair in listed(pairs) if isinstance(dig(pair, "key"), str)}


def _hex(id_: str) -> str:
    """An id as tracing tools show it. Protobuf's JSON has it in base64."""
    return base64.b64decode(id_).hex() if _BASE64_ID.fullmatch(id_) else id_


def _time(given: Any) -> float:
    """A time to sort by. Nanoseconds stay whole, since a float would round them."""
    with suppress(TypeError, ValueError, OverflowError):
        return int(given)
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(given).timestamp()
    return 0


def _span(source: Source, given: _Span) -> Span:
    attributes = _attributes(given.attributes)
    for event in given.events:  # Some libraries put the messages in an event.
        attributes = _attributes(event.get("attributes")) | attributes
    hide_keys(source, attributes)
    error = None
    if given.status.get("code") in _FAILED or attributes.get("otel.status_code") in _FAILED:
        cause = given.status.get("message") or first_of(attributes, "otel.status_description", "exception.message")
        error = as_text(cause) or "the model call failed"
    parent = given.parent or next((as_text(one.get("spanID")) for one in given.references), None)
    start = _time(given.start)
    return Span(_hex(given.id), parent and _hex(parent), start, is_tool(attributes), call_of(attributes, error))


def _spans(source: Source, place: str, record: Any) -> Iterator[_Span]:
    resources = _resources(record)
    if resources is None:
        if first_of(record, *_OTHER_SIGNALS) is None:
            raise BadInput(f"{place}: this has neither 'resourceSpans' nor 'batches' of spans.")
        source.warn("signals", f"{place}: logs and metrics are left out. Only spans are read.")
    for resource in resources or ():
        hide_keys(source, _attributes(dig(resource, "resource", "attributes")))
        for scope in listed(first_of(resource, "scopeSpans", "instrumentationLibrarySpans")):
            yield from (validated(_Span, span, place) for span in listed(dig(scope, "spans")))


def _last_files(sources: list[Source]) -> dict[str, int]:
    """For each trace that goes on after the first file, the number of the last file with a span of it."""
    last: dict[str, int] = {}
    for number, source in enumerate(sources[1:], 1):
        again = Source(source.path, Reading(encoding=source.reading.encoding))
        for place, record in again.records():
            last |= {_hex(span.trace): number for span in _spans(again, place, record)}
    return last


def _entries(source: Source, place: str, trace: str, spans: dict[str, Span]) -> Iterator[Entry]:
    if earlier := source.earlier_file_with(f"trace {trace}"):
        source.warn(
            "split trace",
            f"{place}: this trace is also in {earlier}, and is read in parts. To join them, import their folder.",
        )
    for conversation in conversations_in(source, place, spans):
        yield conversation_entry(source, place, trace, conversation, {"spans": len(spans)})


def read_all(files: Iterable[Source]) -> Iterator[Entry]:
    """Reads a folder's files. A trace's spans may be anywhere, so they are held until its last file has been read."""
    sources = list(files)
    last_files = _last_files(sources)
    traces: dict[str, dict[str, Span]] = {}
    places: dict[str, str] = {}
    for number, source in enumerate(sources):
        for place, record in source.records():
            for given in _spans(source, place, record):
                trace = _hex(given.trace)
                span = _span(source, given)
                traces.setdefault(trace, {})[span.id] = span
                places.setdefault(trace, f"{place}, trace {trace:.80}")
        for trace in [trace for trace in traces if last_files.get(trace, 0) <= number]:
            yield from _entries(source, places.pop(trace), trace, traces.pop(trace))


def read(source: Source) -> Iterator[Entry]:
    return read_all([source])
