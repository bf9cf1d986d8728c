"""Tool calls in the `<tool_call>` form that Qwen, Hermes and SmolLM3 models write."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...schemas.values import Message, to_json

Tools = Sequence[Mapping[str, Any]]

_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_FORM = '<tool_call>{"name": NAME, "arguments": {...}}</tool_call>'


class MalformedCall(Exception):
    """Its message goes back to the policy."""


def _function(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    return tool.get("function", tool)


def tool_instructions(tools: Tools) -> str:
    """For a chat template that has no place for tools."""
    return "\n".join([f"To call a tool, write {_FORM}. The tools are:", *(to_json(_function(tool)) for tool in tools)])


def _checked(text: str, tools: Tools) -> dict[str, str]:
    try:
        call = json.loads(text)
        arguments = call.get("arguments", {})
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        name, encoded = call["name"], to_json(arguments)
    except (ValueError, AttributeError, KeyError, RecursionError):
        raise MalformedCall(f"Error: the tool call is not valid JSON of the form {_FORM}.") from None
    functions = {_function(tool)["name"]: _function(tool) for tool in tools}
    if not isinstance(name, str) or name not in functions:
        raise MalformedCall(f"Error: there is no tool {name!r:.80}. The tools are: {', '.join(functions)}.")
    if not isinstance(arguments, dict):
        raise MalformedCall(f"Error: the arguments of {name} must be a JSON object.")
    if missing := [
        key for key in (functions[name].get("parameters") or {}).get("required", ()) if key not in arguments
    ]:
        raise MalformedCall(f"Error: {name} needs the arguments: {', '.join(missing)}.")
    return {"name": name, "arguments": encoded}


def assistant_message(text: str, tools: Tools, turn: int) -> Message:
    """In OpenAI's shape, where a call's arguments are a JSON string."""
    calls = [
        {"id": f"call-{turn}-{number}", "type": "function", "function": _checked(body, tools)}
        for number, body in enumerate(_CALL.findall(text) if tools else ())
    ]
    if not calls:
        return {"role": "assistant", "content": text}
    return {"role": "assistant", "content": _CALL.sub("", text).strip(), "tool_calls": calls}
