"""OpenHands' `output.jsonl`: a task to a line, with the events of version 0 or of the newer SDK."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ...schemas.validation import validated
from ...schemas.values import Message
from ..files.source import Source
from .entries import entry, hide_keys, warn_of_left_out
from .fields import AnyText, Loose, Object, Objects, as_count, as_text, dig, first_of, listed, scalars_in
from .ids import digest
from .messages import checked_messages, prompt_length, question_of, text_of, tool_call, tools_in
from .protocol import Entry
from .swe_bench import JUDGE, graded, report_near

NAME: str = "openhands"
LACKS: str = "steps, and no rewards or verdicts unless SWE-bench's report is in the line or near"

_OUT_OF_TURNS = re.compile(r"max(imum)?[ _]?(iteration|budget)", re.IGNORECASE)
_ON_THE_SIDE = ("recall", "change_agent_state", "agent_state_changed", "condensation", "null")


def _flat(history: Any) -> Any:
    """The earliest logs hold pairs of an action and its observation."""
    return [event for one in history for event in listed(one)] if isinstance(history, list) else history


class _Line(Loose):
    instance_id: str
    instruction: AnyText = None
    history: Annotated[Objects, BeforeValidator(_flat)] = Field(default_factory=list)
    test_result: Any = None
    report: Any = None
    metrics: Object = Field(default_factory=dict)
    metadata: Object = Field(default_factory=dict)
    error: AnyText = None


def recognises(source: Source) -> bool:
    first = source.first
    events = listed(first.get("history"))[:1]
    has_events = any(first_of(event, "action", "observation", "kind") for event in events) and "messages" not in first
    return "instance_id" in first and "history" in first and ("test_result" in first or has_events)


def _with_images(text: Any, urls: Any) -> Any:
    images = [{"type": "image_url", "image_url": {"url": url}} for url in listed(urls)]
    return [{"type": "text", "text": text}, *images] if images else text


def _from_old_event(event: dict[str, Any], calls: set[str | None]) -> Message | None:
    """The message for an action or an observation. `calls` has the ids of the calls so far."""
    action = event.get("action")
    args = event["args"] if isinstance(event.get("args"), dict) else {}
    about = event.get("tool_call_metadata")
    call_id = dig(about, "tool_call_id")
    if (action or event.get("observation")) in _ON_THE_SIDE:
        return None
    if not action:
        call_id = call_id or f"event-{event.get('cause')}"
        if as_text(call_id) not in calls:
            return {"role": "user", "content": event.get("content")}
        return {"role": "tool", "content": event.get("content"), "tool_call_id": call_id}
    if action == "system":
        return {"role": "system", "content": args.get("content")}
    role = "assistant" if event.get("source") == "agent" else "user"
    if action == "message":
        return {"role": role, "content": _with_images(args.get("content"), args.get("image_urls"))}
    if role == "user":
        return {"role": role, "content": event.get("message")}
    reply = dig((listed(dig(about, "model_response", "choices")) or [None])[0], "message")
    own = [call for call in listed(dig(reply, "tool_calls")) if dig(call, "id") == call_id]
    arguments = {name: value for name, value in args.items() if name != "thought"}
    made = tool_call(call_id or f"event-{event.get('id')}", dig(about, "function_name") or action, arguments)
    calls.add(as_text(made["id"]))
    return {
        "role": role,
        "content": dig(reply, "content") if own else args.get("thought") or None,
        "reasoning_content": dig(reply, "reasoning_content"),
        "tool_calls": own[:1] or [made],
    }


def _from_sdk_event(event: dict[str, Any]) -> Message | None:
    kind = event["kind"]
    if kind == "SystemPromptEvent":
        return {"role": "system", "content": text_of([event.get("system_prompt"), event.get("dynamic_context")])}
    if kind == "MessageEvent":
        said = event.get("llm_message")
        parts = [*listed(dig(said, "content")), *listed(event.get("extended_content"))]
        urls = [url for part in parts for url in listed(dig(part, "image_urls"))]
        content = _with_images(text_of(parts), urls)
        return {"role": dig(said, "role"), "content": content, "reasoning_content": dig(said, "reasoning_content")}
    if kind == "ActionEvent":
        made = event.get("tool_call") or tool_call(
            event.get("tool_call_id"), event.get("tool_name"), event.get("action")
        )
        return {
            "role": "assistant",
            "content": text_of(event.get("thought")) or None,
            "reasoning_content": event.get("reasoning_content"),
            "tool_calls": [made],
        }
    if kind not in ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation"):
        return None
    seen = event.get("observation")
    failure = first_of(event, "error", "rejection_reason")
    content = failure or text_of(first_of(seen, "content", "output")) or as_text(seen)
    failed = bool(failure or dig(seen, "is_error")) or None
    return {"role": "tool", "content": content, "tool_call_id": event.get("tool_call_id"), "error": failed}


def _messages(source: Source, place: str, events: list[dict[str, Any]]) -> list[Message]:
    messages: list[Message] = []
    calls: set[str | None] = set()
    left_out: set[str] = set()
    reply: Message = {}
    reply_id = None
    for event in events:
        message = _from_sdk_event(event) if "kind" in event else _from_old_event(event, calls)
        if message is None:
            left_out.add(str(first_of(event, "kind", "action", "observation")))
            continue
        response = event.get("llm_response_id") or dig(event, "tool_call_metadata", "model_response", "id")
        if "tool_calls" in message and response and response == reply_id:  # One reply's calls are an event each.
            reply["tool_calls"] += message["tool_calls"]
            continue
        if "tool_calls" in message:
            reply = message
            reply_id = response
        messages.append(message)
    if left_out:
        kinds = ", ".join(sorted(left_out))
        source.warn(f"events {kinds}", f"{place}: events that are no messages are left out: {kinds:.200}.")
    return messages


def _entry(source: Source, place: str, record: Any) -> Entry:
    line = validated(_Line, record, place)
    model = first_of(line.metadata, "llm_config", "llm")
    hide_keys(source, record)
    source.hide_secrets_of(model)
    items = _messages(source, place, line.history)
    length = prompt_length(items)
    if line.instruction and not any(item["role"] == "user" for item in items[:length]):
        items.insert(length, {"role": "user", "content": line.instruction})
    messages = checked_messages(items, place)
    length = prompt_length(messages)
    tools = (event.get("tools") or dig(event, "args", "tools") for event in line.history)
    reward, checks = graded(line.report or dig(line.test_result, "report") or line.test_result)
    if reward is None and not checks:
        reward, checks = report_near(source, line.instance_id)
    is_cut_short = bool(_OUT_OF_TURNS.search(line.error or ""))
    usage = line.metrics.get("accumulated_token_usage")
    details = {
        "exit_status": line.error,
        "events": len(line.history),
        "model_calls": len(listed(line.metrics.get("token_usages"))) or None,
        "input_tokens": dig(usage, "prompt_tokens"),
        "cost": line.metrics.get("accumulated_cost"),
    }
    read = {*_Line.model_fields, "instance"}
    warn_of_left_out(source, place, record, read)
    return entry(
        source,
        place,
        {"id": line.instance_id, "prompt": line.instruction or question_of(messages[:length])},
        checks,
        judge=JUDGE,
        id=f"{line.instance_id}-{digest(record)}",
        policy=dig(model, "model"),
        reward=reward,
        error=line.error if reward is None and not is_cut_short else None,
        truncated=is_cut_short,
        messages=messages,
        prompt_messages=length,
        tools=tools_in(next(filter(None, tools), None)),
        generated_tokens=as_count(dig(usage, "completion_tokens")),
        details=scalars_in(details) | ({"test_result": line.test_result} if line.test_result else {}),
    )


def read(source: Source) -> Iterator[Entry]:
    for place, record in source.records():
        yield _entry(source, place, record)
