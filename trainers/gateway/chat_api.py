"""OpenAI's chat completions, as the gateway reads a request and writes its answer."""

import json
import time
import uuid
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from ...schemas.settings import as_list
from ...schemas.values import Message, clean_text

_SAMPLING = ("temperature", "top_p", "seed")  # The run's own settings decide these.
_BOOKKEEPING = ("user", "metadata", "store", "prompt_cache_key", "safety_identifier", "service_tier")
_DEFAULTS = {
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "response_format": {"type": "text"},
    "logprobs": False,
    "frequency_penalty": 0,
    "presence_penalty": 0,
}


def _text(content: Any) -> Any:
    if not isinstance(content, list):
        return "" if content is None else content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("the gateway takes only text, and no images, audio or files")
    return "\n".join(part["text"] for part in content)


class _Function(BaseModel):
    name: str
    arguments: str = "{}"

    @field_validator("arguments", mode="before")
    @classmethod
    def _as_json(cls, arguments: Any) -> str:
        """In one spelling, since frameworks parse arguments and write them out again."""
        parsed = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {}
        return clean_text(json.dumps(parsed, ensure_ascii=False))


class _ToolCall(BaseModel):
    id: str = ""
    type: Literal["function"] = "function"
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[str, BeforeValidator(_text)] = ""
    name: str | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None

    def plain(self) -> Message:
        given = {name: value for name, value in self.model_dump().items() if value or name == "content"}
        return given | {"role": "system" if self.role == "developer" else self.role}


class _ToolSchema(BaseModel):
    model_config = ConfigDict(extra="allow")

    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _ToolSchema


class ChatRequest(BaseModel):
    """The body of POST /v1/chat/completions."""

    model_config = ConfigDict(extra="allow")

    model: str = "policy"
    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: list[_Tool] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    stop: str | list[str] | None = None
    n: int | None = None

    @field_validator("n")
    @classmethod
    def _one_choice(cls, n: int | None) -> int | None:
        if n not in (None, 1):
            raise ValueError("the gateway gives one choice. Make a call for each")
        return n

    def plain_messages(self) -> list[Message]:
        return [message.plain() for message in self.messages]

    def plain_tools(self) -> list[dict[str, Any]]:
        return [tool.model_dump(exclude_none=True) for tool in self.tools or ()]

    @property
    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @property
    def stops(self) -> list[str]:
        return [stop for stop in as_list(self.stop) or () if stop]

    @property
    def overridden(self) -> list[str]:
        """The names of the sampling fields that it sets in vain."""
        return [name for name in _SAMPLING if (self.model_extra or {}).get(name) is not None]

    @property
    def options(self) -> dict[str, Any]:
        """The further fields that would change a reply."""
        extra = {name: value for name, value in (self.model_extra or {}).items() if value is not None}
        unused = (*_SAMPLING, *_BOOKKEEPING)
        return {name: value for name, value in extra.items() if name not in unused and value != _DEFAULTS.get(name)}


class Answer(NamedTuple):
    """The policy's reply to a call."""

    message: Message
    prompt_tokens: int
    completion_tokens: int
    is_cut_off: bool


class Refusal(NamedTuple):
    """An error for the agent, with its HTTP status and OpenAI's code for it."""

    status: int
    code: str
    message: str

    def body(self) -> dict[str, Any]:
        return {"error": {"message": self.message, "type": "invalid_request_error", "param": None, "code": self.code}}


def _shown(message: Message) -> Message:
    """The reply with its thinking apart from its content, as a server with a reasoning parser gives it."""
    shown = dict(message)
    content = message.get("content") or ""
    if content.startswith("<think>"):
        thinking, _, rest = content.removeprefix("<think>").partition("</think>")
        shown["reasoning_content"] = thinking.strip()
        content = rest.lstrip()
    return shown | {"content": None if message.get("tool_calls") and not content else content}


def completion(request: ChatRequest, answer: Answer) -> dict[str, Any]:
    ending = "tool_calls" if answer.message.get("tool_calls") else "length" if answer.is_cut_off else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [{"index": 0, "message": _shown(answer.message), "logprobs": None, "finish_reason": ending}],
        "usage": {
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.completion_tokens,
            "total_tokens": answer.prompt_tokens + answer.completion_tokens,
        },
    }


def server_sent_events(request: ChatRequest, answer: Answer) -> Iterator[str]:
    """The finished reply, as the chunks of a stream."""
    head = completion(request, answer)
    head["object"] = "chat.completion.chunk"
    (choice,) = head.pop("choices")
    usage = head.pop("usage")
    message = choice["message"]
    calls = message.pop("tool_calls", ())
    deltas = [message, *({"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls))]
    chunks: list[dict[str, Any]] = [{"choices": [{"index": 0, "delta": one, "finish_reason": None}]} for one in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if (request.stream_options or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    for chunk in chunks:
        yield f"data: {json.dumps(head | chunk)}\n\n"
    yield "data: [DONE]\n\n"
