"""Reads a model's reply into an assistant message: its thinking, its answer and its tool calls."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ...schemas.values import Message, to_json
from .response_templates import PARAMETER_TAG, PARSE_ERRORS, Parsed, ReplyFormat
from .template import Tools, function_of

# The plain form, which a model is told to use if its chat template has no place for tools.
PLAIN_TAG = "<tool_call>"
_PLAIN_FORM = '<tool_call>{"name": NAME, "arguments": {...}}</tool_call>'
_JSON_CALLS = {"open": PLAIN_TAG, "content": "json", "transform": {"function": "{content}"}}
_TAGGED_OPENING = r"<tool_call>\s*<function=(?P<name>[^>\n]+)>"
_TAGGED_CALLS = {
    "open_pattern": _TAGGED_OPENING,
    "content": "xml-inline",
    "content_args": {"tag_pattern": PARAMETER_TAG},
    "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
}


class MalformedCall(Exception):
    """A tool call that cannot be made. Its message goes back to the policy, and `content` is the reply to record."""

    content = ""


def tool_instructions(tools: Tools) -> str:
    """A system prompt that lists the tools, for a chat template that has no place for them."""
    listed = [to_json(function_of(tool)) for tool in tools]
    return "\n".join([f"To call a tool, write {_PLAIN_FORM}. The tools are:", *listed])


def plain_calls(calls: Sequence[Mapping[str, Any]]) -> str:
    """Earlier calls, with parsed arguments, as `tool_instructions` tell the model to write them."""
    return "".join(f"{PLAIN_TAG}{json.dumps(call['function'], ensure_ascii=False)}</tool_call>" for call in calls)


def assistant_message(
    text: str,
    tools: Tools,
    turn: int,
    *,
    starts_thinking: bool = False,
    native: ReplyFormat | None = None,
    prompt: str = "",
) -> Message:
    """The reply in OpenAI's shape, where a call's arguments are a JSON string.

    Thinking leads the content, between <think> and </think>. A call that is only thought of is not made. `native` is
    the family's own format, and `prompt` the end of what the model read.
    """
    thought, reply = _split_think_tag(text, starts_thinking)
    try:
        parsed = _parse(reply, prompt, [_with_references_followed(tool) for tool in tools], native)
        functions = [checked_call(call, tools, native) for call in parsed.calls]
    except MalformedCall as error:
        thinking = native.parse(reply, prompt, ()).thinking if native else ""
        error.content = thought + _in_think_tags(thinking) + (reply.rpartition(thinking)[2] if thinking else reply)
        raise
    content = thought + _in_think_tags(parsed.thinking) + parsed.content
    if not functions:
        return {"role": "assistant", "content": content}
    calls = [{"id": f"call-{turn}-{n}", "type": "function", "function": one} for n, one in enumerate(functions)]
    return {"role": "assistant", "content": content.strip(), "tool_calls": calls}


def _split_think_tag(text: str, starts_thinking: bool) -> tuple[str, str]:
    """The thinking with both its tags, and the rest. Thinking that was cut off runs to the end."""
    if not starts_thinking and not text.lstrip().startswith("<think>"):
        return "", text
    thinking, _, rest = text.lstrip().removeprefix("<think>").partition("</think>")
    return f"<think>{thinking}</think>", rest


def _in_think_tags(thinking: str) -> str:
    if not thinking.strip():
        return ""
    # A closing tag within it would make the rest count as the answer.
    return "<think>" + thinking.replace("</think>", "&lt;/think>") + "</think>"


@cache
def _plain_format(*, tagged: bool) -> ReplyFormat:
    from transformers.utils.chat_parsing import parse_response  # It comes with the train extra.

    calls = {**(_TAGGED_CALLS if tagged else _JSON_CALLS), "close": "</tool_call>", "repeats": True}
    template = {"start_anchor_pattern": r"\Z", "fields": {"content": {}, "tool_calls": calls}}
    return ReplyFormat(parse_response, template, _PLAIN_FORM)


def _parse(reply: str, prompt: str, tools: Tools, native: ReplyFormat | None) -> Parsed:
    """Reads the family's own form, and the plain one if that finds no call."""
    try:
        parsed = _parse_native(reply, prompt, tools, native) if native else Parsed("", reply, [])
        if not (parsed.thinking or parsed.content or parsed.calls):
            parsed = Parsed("", reply, [])  # Text outside every channel.
        if tools and not parsed.calls and PLAIN_TAG in parsed.content:
            parsed = _parse_plain(parsed.content, tools)._replace(thinking=parsed.thinking)
    except PARSE_ERRORS:
        raise _unreadable(native) from None
    call_tags = [PLAIN_TAG, native.call_tag] if native else [PLAIN_TAG]
    if tools and any(tag and tag in parsed.content for tag in call_tags):
        raise _unreadable(native)
    return parsed


def _parse_native(reply: str, prompt: str, tools: Tools, native: ReplyFormat) -> Parsed:
    """Reads the family's own form. A call that does not fit is left in the content, if it may be in the plain form."""
    try:
        return native.parse(reply, prompt, tools)
    except PARSE_ERRORS:
        if PLAIN_TAG not in reply:
            raise
        return native.parse(reply, prompt, ())


def _parse_plain(text: str, tools: Tools) -> Parsed:
    """Reads calls in the plain form, each of which holds JSON or tags."""
    content = ""
    calls = []
    for piece in re.split("(?<=</tool_call>)", text):
        is_tagged = re.search(_TAGGED_OPENING, piece) is not None
        parsed = _plain_format(tagged=is_tagged).parse(piece, "", tools)
        content += parsed.content
        calls += parsed.calls
    return Parsed("", content, calls)


def _unreadable(native: ReplyFormat | None) -> MalformedCall:
    if native and native.example:
        return MalformedCall(f"Error: the tool call is not valid. Write it like this example: {native.example}")
    return MalformedCall(f"Error: the tool call is not valid JSON of the form {_PLAIN_FORM}.")


def _with_references_followed(tool: Mapping[str, Any]) -> dict[str, Any]:
    """The tool's schema with each `$ref` resolved, since the parser types tagged values by it and follows none."""
    function = function_of(tool)
    parameters = function.get("parameters") or {}
    definitions = parameters.get("$defs") or parameters.get("definitions") or {}

    def followed(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        if "$ref" in schema:
            return definitions.get(schema["$ref"].rpartition("/")[2], {})
        return schema | {key: [followed(one) for one in schema[key]] for key in ("anyOf", "oneOf") if key in schema}

    properties = {name: followed(schema) for name, schema in (parameters.get("properties") or {}).items()}
    return {"name": function["name"], "parameters": {"properties": properties}}


def checked_call(call: Any, tools: Tools, native: ReplyFormat | None) -> dict[str, str]:
    functions = {function_of(tool)["name"]: function_of(tool) for tool in tools}
    try:
        name = call["name"]
        arguments = call.get("arguments", {})
        if isinstance(arguments, str):
            arguments = json.loads(arguments)
        encoded = to_json(arguments)
    except PARSE_ERRORS:
        raise _unreadable(native) from None
    if not isinstance(name, str) or name not in functions:
        raise MalformedCall(f"Error: there is no tool {name!r:.80}. The tools are: {', '.join(functions)}.")
    if not isinstance(arguments, dict):
        raise MalformedCall(f"Error: the arguments of {name} must be a JSON object.")
    required = (functions[name].get("parameters") or {}).get("required", ())
    missing = [key for key in required if key not in arguments]
    if missing:
        raise MalformedCall(f"Error: {name} needs the arguments: {', '.join(missing)}.")
    return {"name": name, "arguments": encoded}
