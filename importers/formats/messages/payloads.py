"""Finds the messages in a model call's request and reply, which tracing tools keep in the framework's own shape."""

from typing import Any

from ....schemas.values import Message, parsed
from ..fields import as_text, dig, first_of, listed
from .chat import normalised
from .converting import converted, is_foreign
from .tools import tool_definitions

_KEPT = ("role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name", "error", "refusal")


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and (isinstance(value.get("role"), str) or is_foreign(value))


def _messages(value: Any, role: str) -> list[Message]:
    """The messages that a value is. Whatever else it is becomes the text of one from `role`."""
    if value is None or value in ("", [], {}):
        return []
    items = listed(value)
    if not all(map(_is_message, items)):
        is_blocks = all(isinstance(dig(item, "type"), str) for item in items)
        items = [{"role": role, "content": items if is_blocks else as_text(value)}]
    # LangChain has a reply's calls under `additional_kwargs`.
    items = [{"tool_calls": dig(item, "additional_kwargs", "tool_calls")} | item for item in items]
    messages = [one if isinstance(one["role"], str) else one | {"role": role} for one in converted(items)]
    return [{name: one[name] for name in _KEPT if name in one} for one in normalised(messages)]


def system_message(instructions: Any) -> list[Message]:
    """The message for instructions that an API takes apart from the messages, if there are any."""
    return _messages([{"role": "system", "content": instructions}], "system") if instructions else []


def request_in(payload: Any) -> list[Message]:
    """What a model was sent, from messages, a text, or a request's body."""
    body = parsed(payload)
    inner = None if _is_message(body) else first_of(body, "messages", "input", "contents", "prompt")
    if inner is None:
        return _messages(body if isinstance(body, dict | list) else payload, "user")
    instructions = first_of(body, "system", "instructions") or dig(body, "config", "system_instruction")
    return system_message(instructions) + _messages(inner, "user")


def reply_in(payload: Any) -> list[Message]:
    """What a model answered, from messages, a text, or a response's body."""
    body = parsed(payload)
    if dig(body, "object") == "response":
        return _messages(body.get("output"), "assistant")
    choices = listed(first_of(body, "choices", "candidates") or body)
    inner = [one if _is_message(one) else first_of(one, "message", "content") for one in choices]
    return _messages(inner if all(map(_is_message, inner)) else payload, "assistant")


def tools_in(given: Any) -> list[dict[str, Any]]:
    """The tools' definitions among these values, each of which may be JSON text."""
    tools = [parsed(tool) for tool in listed(parsed(given))]
    return tool_definitions([tool for tool in tools if isinstance(tool, dict)])
