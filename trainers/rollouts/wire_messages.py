"""Messages as a chat completions request takes them. Providers refuse much that a chat template lets pass."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from ...schemas.values import Message, to_json

_NO_RESULT = "(no result)"


def wire_messages(messages: Sequence[Message], *, with_thinking: bool = False) -> list[Message]:
    """The messages with only OpenAI's fields, and with each tool call followed by one result that has its id."""
    sent: list[Message] = []
    unanswered: list[dict[str, Any]] = []
    for are_results, run in groupby(messages, lambda message: message["role"] == "tool"):
        if are_results:
            sent += _results(unanswered, list(run))
            unanswered = []
            continue
        for message in run:
            sent += _results(unanswered, [])
            sent.append(_wire_message(message, len(sent), with_thinking))
            unanswered = sent[-1].get("tool_calls", [])
    return sent + _results(unanswered, [])


def call_id(place: int, number: int) -> str:
    """An id for a call that has none. Mistral wants nine letters and digits."""
    return f"c{place:05d}{number:03d}"


def _wire_message(message: Message, place: int, with_thinking: bool) -> Message:
    sent = {"role": message["role"], "content": _content(message)}
    if message["role"] != "assistant":
        return sent
    if message.get("tool_calls"):
        sent["content"] = sent["content"] or None
        sent["tool_calls"] = [_wire_call(call, call_id(place, n)) for n, call in enumerate(message["tool_calls"])]
    kept = ("reasoning_details", "reasoning_content") if with_thinking else ("reasoning_details",)
    return sent | {name: message[name] for name in kept if name in message}


def _wire_call(call: dict[str, Any], spare_id: str) -> dict[str, Any]:
    arguments = call["function"].get("arguments", {})
    text = arguments if isinstance(arguments, str) else to_json(arguments)
    function = {"name": call["function"]["name"], "arguments": text}
    signature = {"extra_content": call["extra_content"]} if "extra_content" in call else {}
    return {"id": call.get("id") or spare_id, "type": "function", "function": function, **signature}


def _content(message: Message) -> str | list[Any]:
    """The content as text, unless it is a list of blocks that are not all text, such as an image."""
    content = message.get("content")
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list) or not all(isinstance(block, dict) and "type" in block for block in content):
        return to_json(content)
    if all(block["type"] == "text" for block in content):
        return "".join(block["text"] for block in content)
    return content


def _results(calls: Sequence[dict[str, Any]], results: Sequence[Message]) -> list[Message]:
    """One result for each call, found by its id, its tool's name or its place. One that is left over is the user's."""
    unmatched = dict(enumerate(results))
    found: dict[str, Message] = {}
    for fits in (_has_its_id, _has_its_name, lambda result, call: True):
        for call in calls:
            place = next((place for place, result in unmatched.items() if fits(result, call)), None)
            if place is not None and call["id"] not in found:
                found[call["id"]] = unmatched.pop(place)
    answers = []
    for call in calls:
        result = found.get(call["id"], {"content": _NO_RESULT})
        answers.append({"role": "tool", "tool_call_id": call["id"], "content": _content(result)})
    return answers + [{"role": "user", "content": _content(result)} for result in unmatched.values()]


def _has_its_id(result: Message, call: dict[str, Any]) -> bool:
    return result.get("tool_call_id") == call["id"]


def _has_its_name(result: Message, call: dict[str, Any]) -> bool:
    return result.get("name") == call["function"]["name"]
