"""Reads a model call from a span's attributes, in GenAI's older and newer conventions and in OpenInference's."""

import re
from collections.abc import Mapping
from typing import Any

from ...schemas.values import Message, parsed
from .fields import as_count, as_text, dig, first_of
from .messages import reply_in, request_in, system_message, tools_in
from .traces import Call

_INDEX = re.compile(r"[0-9]{1,9}")
_DEEPEST_NAME = 12
_GENERATING = ("chat", "generate_content", "text_completion", "completion")
_INPUT_TOKENS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT_TOKENS = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")


def _numbered(tree: Any) -> list[Any]:
    numbers = [name for name in tree if _INDEX.fullmatch(name)] if isinstance(tree, dict) else []
    return [tree[number] for number in sorted(numbers, key=int)]


def _list_under(attributes: Mapping[str, Any], prefix: str) -> list[Any]:
    """The list that was flattened into the attributes PREFIX.0.role, PREFIX.0.content, PREFIX.1.role and so on."""
    tree: dict[str, Any] = {}
    for name, value in attributes.items():
        if name.startswith(f"{prefix}."):
            *path, last = name.removeprefix(f"{prefix}.").split(".", _DEEPEST_NAME)
            branch = tree
            for step in path:
                if not isinstance(branch.get(step), dict):
                    branch[step] = {}
                branch = branch[step]
            branch[last] = value
    return [item for item in _numbered(tree) if isinstance(item, dict)]


def _part(part: Any) -> Any:
    url = dig(part, "image", "image", "url")
    return {"type": "input_image", "image_url": url} if url else part


def _message(flat: dict[str, Any], role: str) -> Message:
    """A message from its attributes. OpenInference wraps each level in a name, and GenAI does not."""
    given = flat["message"] if isinstance(flat.get("message"), dict) else flat
    content = [_part(dig(part, "message_content")) for part in _numbered(given.get("contents"))] or given.get("content")
    role = as_text(given.get("role")) or role
    blocks = parsed(content)
    # Blocks are saved as JSON text. A tool's JSON is its result.
    if role != "tool" and isinstance(blocks, list) and blocks and all(dig(block, "type") for block in blocks):
        content = blocks
    calls = [dig(call, "tool_call") or call for call in _numbered(given.get("tool_calls"))]
    if given.get("function_call_name"):
        calls.append({"name": given["function_call_name"], "arguments": given.get("function_call_arguments_json")})
    return given | {"role": role, "content": content, "tool_calls": calls or None}


def _flattened(attributes: Mapping[str, Any], role: str, *prefixes: str) -> list[Message]:
    items = next(filter(None, (_list_under(attributes, prefix) for prefix in prefixes)), [])
    return [_message(item, role) for item in items]


def is_tool(attributes: Mapping[str, Any]) -> bool:
    kinds = [
        attributes.get(name) for name in ("openinference.span.kind", "gen_ai.operation.name", "traceloop.span.kind")
    ]
    return any(kind in ("TOOL", "RETRIEVER", "execute_tool", "tool") for kind in kinds)


def tools_of(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    return tools_in(
        attributes.get("gen_ai.tool.definitions")
        or _list_under(attributes, "llm.request.functions")
        or [dig(tool, "tool", "json_schema") for tool in _list_under(attributes, "llm.tools")]
        or dig(parsed(attributes.get("model_request_parameters")), "function_tools")
    )


def messages_of(attributes: Mapping[str, Any]) -> tuple[list[Message], list[Message]]:
    """What a call was sent and what it answered, where the attributes hold them as messages."""
    sent = attributes.get("gen_ai.input.messages") or _flattened(
        attributes, "user", "llm.input_messages", "gen_ai.prompt"
    )
    reply = attributes.get("gen_ai.output.messages") or _flattened(
        attributes, "assistant", "llm.output_messages", "gen_ai.completion"
    )
    return request_in(sent), reply_in(reply)


def with_instructions(sent: list[Message], instructions: Any) -> list[Message]:
    """The messages, led by the instructions that were recorded apart, unless they have some."""
    if not sent or any(message["role"] == "system" for message in sent):
        return sent
    parts = parsed(instructions)
    return system_message(parts if isinstance(parts, list) else instructions) + sent


def _count(value: Any) -> int | None:
    return as_count(parsed(value))  # OTLP's JSON has 64-bit integers as text.


def call_of(attributes: Mapping[str, Any], error: str | None) -> Call | None:
    """The model call that a span records, if it records one."""
    operation = first_of(attributes, "gen_ai.operation.name", "llm.request.type")
    if is_tool(attributes) or operation in ("embeddings", "embedding"):
        return None
    sent, reply = messages_of(attributes)
    is_call = attributes.get("openinference.span.kind") == "LLM" or operation in _GENERATING
    if not sent:
        whole = first_of(attributes, "gen_ai.prompt", "gcp.vertex.agent.llm_request")
        sent = request_in(whole or (attributes.get("input.value") if is_call else None))
    if not reply:
        whole = first_of(attributes, "gen_ai.completion", "gcp.vertex.agent.llm_response")
        reply = reply_in(whole or (attributes.get("output.value") if is_call else None))
    if not (is_call or sent or reply):
        return None
    return Call(
        with_instructions(sent, attributes.get("gen_ai.system_instructions")),
        reply,
        tools_of(attributes),
        model=as_text(first_of(attributes, "gen_ai.response.model", "gen_ai.request.model", "llm.model_name")),
        input_tokens=_count(first_of(attributes, *_INPUT_TOKENS)),
        output_tokens=_count(first_of(attributes, *_OUTPUT_TOKENS)),
        error=error,
        response_id=as_text(attributes.get("gen_ai.response.id")),
    )
