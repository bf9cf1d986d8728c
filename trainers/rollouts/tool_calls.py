"""Tool calls in the `<tool_call>` form that Qwen, Hermes and SmolLM3 models write, with JSON or tags inside."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ...schemas.values import Message, to_json

Tools = Sequence[Mapping[str, Any]]

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_TAGGED = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_FORM = '<tool_call>{"name": NAME, "arguments": {...}}</tool_call>'


class MalformedCall(Exception):
    """Its message goes back to the policy."""


def _function(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    return tool.get("function", tool)


def tool_instructions(tools: Tools) -> str:
    """For a chat template that has no place for tools."""
    return "\n".join([f"To call a tool, write {_FORM}. The tools are:", *(to_json(_function(tool)) for tool in tools)])


def _from_tags(name: str, body: str, functions: Mapping[str, Any]) -> dict[str, Any]:
    """Tags hold text, so only the tool's schema tells the number 7 from the string."""
    schemas = (functions.get(name, {}).get("parameters") or {}).get("properties", {})
    arguments: dict[str, Any] = dict(_PARAMETER.findall(body))
    for key in (key for key in arguments if "string" not in schemas.get(key, {}).get("type", "string")):
        with suppress(ValueError):
            text = arguments[key]
            arguments[key] = json.loads(text.lower() if text in ("True", "False") else text)
    return {"name": name, "arguments": arguments}


def _checked(text: str, tools: Tools) -> dict[str, str]:
    functions = {_function(tool)["name"]: _function(tool) for tool in tools}
    try:
        tagged = _TAGGED.fullmatch(text)
        call = _from_tags(tagged[1], tagged[2], functions) if tagged else json.loads(text)
        arguments = call.get("arguments", {})
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        name, encoded = call["name"], to_json(arguments)
    except (ValueError, AttributeError, KeyError, RecursionError):
        raise MalformedCall(f"Error: the tool call is not valid JSON of the form {_FORM}.") from None
    if not isinstance(name, str) or name not in functions:
        raise MalformedCall(f"Error: there is no tool {name!r:.80}. The tools are: {', '.join(functions)}.")
    if not isinstance(arguments, dict):
        raise MalformedCall(f"Error: the arguments of {name} must be a JSON object.")
    if missing := [
        key for key in (functions[name].get("parameters") or {}).get("required", ()) if key not in arguments
    ]:
        raise MalformedCall(f"Error: {name} needs the arguments: {', '.join(missing)}.")
    return {"name": name, "arguments": encoded}


def _end_of_thinking(text: str, starts_thinking: bool) -> int:
    if not starts_thinking and not text.lstrip().startswith("<think>"):
        return 0
    return text.index("</think>") + len("</think>") if "</think>" in text else len(text)


def assistant_message(text: str, tools: Tools, turn: int, *, starts_thinking: bool = False) -> Message:
    """In OpenAI's shape, where a call's arguments are a JSON string. A call that is only thought of is not made."""
    thought = _end_of_thinking(text, starts_thinking)
    calls = [
        {"id": f"call-{turn}-{number}", "type": "function", "function": _checked(body, tools)}
        for number, body in enumerate(_CALL.findall(text, thought) if tools else ())
    ]
    if not calls:
        return {"role": "assistant", "content": text}
    return {
        "role": "assistant",
        "content": (text[:thought] + _CALL.sub("", text[thought:])).strip(),
        "tool_calls": calls,
    }
