"""Reads one piece of a message: Anthropic's block, the Responses API's content, or GenAI's or Gemini's part."""

from typing import Any, Literal, NamedTuple

from ....schemas.values import Message
from ..fields import as_text, dig, first_of, listed
from .prompts import text_of
from .tools import tool_call


class Block(NamedTuple):
    kind: Literal["content", "thought", "call", "result"]
    value: Any  # A content part, a text, a tool call or a tool's message.


def _text(text: Any) -> Block:
    return Block("content", {"type": "text", "text": as_text(text) or ""})


def _image(url: Any, media_type: Any, data: Any) -> Block:
    return Block("content", {"type": "image_url", "image_url": {"url": url or f"data:{media_type};base64,{data}"}})


def joined(parts: list[Any]) -> Any:
    """A message's content: one text, unless it has an image or the like."""
    if all(dig(part, "type") == "text" for part in parts):
        return text_of(parts) if parts else None
    return parts


def tool_result(call_id: Any, output: Any, *, name: Any = None, failed: Any = False) -> Message:
    """A tool's message. `output` is a text, blocks, or any other value, which is kept as JSON."""
    blocks = [block_of(part) for part in output] if isinstance(output, list) else []
    parts = [block.value for block in blocks if block.kind == "content"]
    is_content = len(parts) == len(blocks) > 0 and all(dig(part, "type") in ("text", "image_url") for part in parts)
    content = joined(parts) if is_content else as_text(output)
    return {"role": "tool", "content": content or "", "tool_call_id": call_id, "name": name, "error": failed or None}


def _untyped(part: dict[str, Any]) -> Block:
    """Gemini's parts have no `type`."""
    call = first_of(part, "function_call", "functionCall")
    if call is not None:
        return Block("call", tool_call(dig(call, "id"), dig(call, "name"), dig(call, "args")))
    result = first_of(part, "function_response", "functionResponse")
    if result is not None:
        return Block("result", tool_result(dig(result, "id"), dig(result, "response"), name=dig(result, "name")))
    others = [name for name, value in part.items() if value is not None and not name.startswith("thought")]
    if others != ["text"]:
        return Block("content", part)
    return Block("thought", as_text(part["text"])) if part.get("thought") else _text(part["text"])


def block_of(part: Any) -> Block:
    """What a piece is. One of an unknown kind stays in the content as it is."""
    if not isinstance(part, dict):
        return Block("content", part)
    kind = part.get("type")
    if not isinstance(kind, str):
        return _untyped(part)
    if kind in ("text", "input_text", "output_text"):
        return _text(first_of(part, "text", "content"))
    # Inspect's `reasoning`, `tool_use` and `image` have other fields than these, and are left to its reader.
    if kind in ("thinking", "reasoning") and "reasoning" not in part:
        return Block("thought", text_of(first_of(part, "thinking", "content", "text")))
    if kind == "redacted_thinking":
        return Block("thought", "[redacted]")
    if kind == "tool_call" or (kind.endswith("tool_use") and "input" in part):
        return Block("call", tool_call(part.get("id"), part.get("name"), first_of(part, "input", "arguments")))
    if kind.endswith("tool_result"):
        return Block("result", tool_result(part.get("tool_use_id"), part.get("content"), failed=part.get("is_error")))
    if kind == "tool_call_response":
        return Block("result", tool_result(part.get("id"), first_of(part, "response", "result"), name=part.get("name")))
    if kind == "tool-call":  # This and the next are from Vercel's AI SDK.
        return Block("call", tool_call(part.get("toolCallId"), part.get("toolName"), first_of(part, "input", "args")))
    if kind == "tool-result":
        return Block("result", tool_result(part.get("toolCallId"), first_of(part, "output", "result")))
    if kind == "image" and dig(part, "source", "type") in ("base64", "url"):
        return _image(*(part["source"].get(name) for name in ("url", "media_type", "data")))
    if kind == "input_image" and part.get("image_url"):
        return _image(part["image_url"], None, None)
    if kind in ("uri", "blob") and part.get("modality") == "image":
        return _image(part.get("uri"), part.get("mime_type"), part.get("content"))
    return Block("content", part)


def blocks_of(content: Any) -> list[Block]:
    return [_text(part) if isinstance(part, str) else block_of(part) for part in listed(content)]
