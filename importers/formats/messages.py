"""Transcripts and tools, in the shape of OpenAI's chat API."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from ...schemas.values import Message
from .fields import NoneIsEmpty, as_text, dig
from .ids import digest


def tool_call(id_: Any, name: Any, arguments: Any) -> dict[str, Any]:
    call = {"type": "function", "function": {"name": name, "arguments": as_text(arguments) or ""}}
    return {"id": id_} | call if id_ else call


def _parsed(call: str) -> Any:
    try:
        return json.loads(call)
    except (ValueError, RecursionError):
        return call


def _call(given: Any) -> Any:
    """A tool call in OpenAI's shape, from one that is nested, flat, or saved as text."""
    call = _parsed(given) if isinstance(given, str) else given
    if not isinstance(call, dict):
        return tool_call(None, "unreadable", given)
    function = call.get("function")
    if isinstance(function, dict):
        return tool_call(call.get("id"), function.get("name"), function.get("arguments"))
    name = function or call.get("name")
    return tool_call(call.get("id"), name, call.get("arguments")) if name else call


def _message(given: Message, number: int) -> Message:
    if not isinstance(given.get("role"), str):
        raise ValueError(f"message {number} has no role")
    if len(given) == 2 and isinstance(given.get("content"), str):  # Most messages are only a role and a text.
        return given
    message = {name: value for name, value in given.items() if value is not None or name == "content"}
    if not isinstance(message.get("content"), list | str | None):
        message["content"] = as_text(message["content"])
    if isinstance(message.get("reasoning"), str) and "reasoning_content" not in message:
        message["reasoning_content"] = message.pop("reasoning")
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if calls:
        calls = _parsed(calls) if isinstance(calls, str) else calls
        message["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    return message


def normalised(messages: list[Message]) -> list[Message]:
    return [_message(message, number) for number, message in enumerate(messages, 1)]


def _tools(given: Any) -> Any:
    tools = _parsed(given) if isinstance(given, str) and given else given or []
    if not isinstance(tools, list):
        return tools
    return [
        {
            "type": "function",
            "function": {name: one[name] for name in ("name", "description", "parameters") if name in one},
        }
        if isinstance(one, dict) and "name" in one and "parameters" in one
        else one
        for one in tools
    ]


def text_from(role: str) -> BeforeValidator:
    """A validator for a field that holds either messages or the text of one."""
    return BeforeValidator(lambda value: [{"role": role, "content": value}] if isinstance(value, str) else value)


Messages = Annotated[list[Message], NoneIsEmpty, AfterValidator(normalised)]
Tools = Annotated[list[dict[str, Any]], BeforeValidator(_tools)]


def text_of(content: Any) -> str:
    if isinstance(content, list):
        texts = (part if isinstance(part, str) else dig(part, "text") for part in content)
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def prompt_length(messages: Sequence[Message], examples: int = 0) -> int:
    """How many messages come before the policy's first, if so many replies were written for it."""
    replies = [number for number, message in enumerate(messages) if message["role"] == "assistant"]
    return replies[examples] if examples < len(replies) else len(messages)


def question_of(prompt: Sequence[Message]) -> str:
    """What the user said after the last reply."""
    start = max((number for number, message in enumerate(prompt) if message["role"] == "assistant"), default=0)
    return "\n\n".join(text_of(message.get("content")) for message in prompt[start:] if message["role"] == "user")


def task_of(prompt: Sequence[Message], answer: str | None = None) -> dict[str, Any]:
    """A task's fields, from its prompt, for a log that names no task."""
    said = [(message["role"], message.get("content")) for message in prompt]
    return {"id": f"t-{digest(said, answer or None)}", "prompt": question_of(prompt), "answer": answer or None}
