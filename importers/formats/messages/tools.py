"""Tool calls and tool definitions, in the shape of OpenAI's chat API."""

from typing import Any

from ....schemas.values import parsed
from ..fields import as_text, first_of, listed

_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")


def tool_call(id_: Any, name: Any, arguments: Any) -> dict[str, Any]:
    call = {"type": "function", "function": {"name": name, "arguments": as_text(arguments) or ""}}
    return {"id": id_} | call if id_ else call


def _call(given: Any) -> Any:
    call = parsed(given)
    if not isinstance(call, dict):
        return tool_call(None, "unreadable", given)
    function = call.get("function")
    if isinstance(function, dict):
        return tool_call(call.get("id"), function.get("name"), function.get("arguments"))
    name = function or call.get("name")
    return tool_call(call.get("id"), name, first_of(call, "arguments", "args")) if name else call


def tool_calls(given: Any) -> list[Any]:
    """A message's tool calls, from ones that are nested, flat, or saved as text."""
    return [_call(call) for call in listed(parsed(given))]


def _definition(tool: Any) -> Any:
    if not isinstance(tool, dict) or "name" not in tool:
        return tool
    schema = next((name for name in _SCHEMAS if name in tool), None)
    if schema is None:
        return tool
    function = {name: tool[name] for name in ("name", "description") if name in tool}
    return {"type": "function", "function": function | {"parameters": parsed(tool[schema])}}


def tool_definitions(given: Any) -> Any:
    """The tools that a model was offered. What is no list is returned as it is, for the caller to refuse."""
    tools = parsed(given) if given else []
    return [_definition(tool) for tool in tools] if isinstance(tools, list) else tools
