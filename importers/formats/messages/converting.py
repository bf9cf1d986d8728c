"""Converts Anthropic's messages, the Responses API's items and GenAI's messages to OpenAI's chat messages."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ....schemas.values import Message
from ..fields import as_text, first_of, listed
from .blocks import Block, block_of, blocks_of, joined, tool_result
from .prompts import text_of
from .tools import tool_call, tool_calls

_ABOUT_AN_ITEM = ("type", "id", "call_id", "status")


def _is_item(given: Message) -> bool:
    """Whether it is one of the Responses API's items that are no message."""
    kind = given.get("type")
    if given.get("role") is not None or not isinstance(kind, str):
        return False
    return kind == "reasoning" or kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_")


def is_foreign(given: Message) -> bool:
    """Whether a message is in another shape than that of OpenAI's chat API."""
    content = given.get("content")
    if isinstance(content, list) and any(_is_foreign_part(part) for part in content):
        return True
    return given.get("type") == "message" or "parts" in given or _is_item(given)


def _is_foreign_part(part: Any) -> bool:
    if not isinstance(part, dict) or (part.get("type") in ("text", None) and "text" in part):
        return False
    return block_of(part).value is not part


def _said(role: Any, blocks: list[Block]) -> Message:
    def values(kind: str) -> list[Any]:
        return [block.value for block in blocks if block.kind == kind and block.value]

    message = {"role": role, "content": joined(values("content"))}
    more = {"reasoning_content": "\n".join(values("thought")), "tool_calls": values("call")}
    return message | {name: value for name, value in more.items() if value}


def _from_message(given: Message) -> Iterator[Message]:
    """One message, or several where it holds tools' results."""
    role = "assistant" if given.get("role") == "model" else given.get("role")
    dropped = ("role", "parts", "content", *(_ABOUT_AN_ITEM if given.get("type") == "message" else ()))
    rest = {name: value for name, value in given.items() if name not in dropped and value is not None}
    content = first_of(given, "parts", "content")
    blocks = blocks_of(content if isinstance(content, list) else as_text(content))
    if not blocks:
        yield {"role": role, "content": None} | rest
    for are_results, run in groupby(blocks, key=lambda block: block.kind == "result"):
        if are_results:
            yield from (block.value for block in run)
        else:
            # Where a message has its calls both as blocks and as `tool_calls`, they are the same calls.
            said = _said(role, list(run))
            yield said | {name: value for name, value in rest.items() if name not in said}


def _from_item(item: Message) -> Iterator[Message]:
    kind = item["type"]
    call_id = first_of(item, "call_id", "id")
    if kind == "reasoning":
        thought = text_of(item.get("content")) or text_of(item.get("summary"))
        yield _said("assistant", [Block("thought", thought)])
    elif kind.endswith("_output"):
        yield tool_result(call_id, item.get("output"))
    else:
        # A built-in tool, such as `web_search_call`, has no name, and may hold its own result.
        others = {name: value for name, value in item.items() if name not in (*_ABOUT_AN_ITEM, "output")}
        arguments = first_of(item, "arguments", "input")
        name = item.get("name") or kind.removesuffix("_call")
        yield _said("assistant", [Block("call", tool_call(call_id, name, others if arguments is None else arguments))])
        result = first_of(item, "output", "error")
        if result is not None:
            yield tool_result(call_id, result, failed=bool(item.get("error")))


def _merged(reply: Message, more: Message) -> Message:
    calls = [*tool_calls(reply.get("tool_calls")), *listed(more.get("tool_calls"))]
    thoughts = [one["reasoning_content"] for one in (reply, more) if one.get("reasoning_content")]
    content = reply["content"] or more["content"]
    return reply | more | {"content": content, "tool_calls": calls, "reasoning_content": text_of(thoughts) or None}


def converted(items: list[Message]) -> list[Message]:
    """The chat messages. The Responses API's reasoning, text and calls of one reply become one message."""
    messages: list[Message] = []
    after_item = False
    for item in items:
        is_item = _is_item(item)
        first, *others = _from_item(item) if is_item else _from_message(item)
        last = messages[-1] if messages else {}
        both_reply = last.get("role") == first["role"] == "assistant"
        if both_reply and (is_item or (after_item and not last["content"])):
            messages[-1] = _merged(last, first)
        else:
            messages.append(first)
        messages += others
        after_item = is_item
    return messages
