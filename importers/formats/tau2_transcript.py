"""The conversation of a tau2-bench simulation: its messages, or the ticks of a spoken one."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from ...schemas.values import Message
from .fields import AnyText, Loose, NoneIsEmpty, Object, dig
from .messages import tool_call


class _Call(Loose):
    name: str
    id: str | None = None
    arguments: AnyText = None


class _Result(Loose):
    id: str | None = None
    content: AnyText = None
    requestor: str | None = None
    error: bool | None = None


_Calls = Annotated[list[_Call], NoneIsEmpty]
_Results = Annotated[list[_Result], NoneIsEmpty]


class Turn(_Result):
    role: str
    tool_calls: _Calls = Field(default_factory=list)
    tool_messages: _Results = Field(default_factory=list)
    usage: Object = Field(default_factory=dict)
    raw_data: Object = Field(default_factory=dict)


class Tick(Loose):
    agent_chunk: Turn | None = None
    user_chunk: Turn | None = None
    agent_tool_calls: _Calls = Field(default_factory=list)
    user_tool_calls: _Calls = Field(default_factory=list)
    agent_tool_results: _Results = Field(default_factory=list)
    user_tool_results: _Results = Field(default_factory=list)


def _result(result: _Result) -> Message:
    message: Message = {"role": "tool", "tool_call_id": result.id, "content": result.content}
    # The simulated user has tools of its own, whose results the agent never sees.
    return (
        message
        | ({"requestor": "user"} if result.requestor == "user" else {})
        | ({"error": True} if result.error else {})
    )


def _said(role: str, content: str | None, calls: list[_Call]) -> Message:
    made = [tool_call(call.id, call.name, call.arguments) for call in calls]
    return {"role": role, "content": content} | ({"tool_calls": made} if made else {})


def from_turns(turns: list[Turn]) -> Iterator[Message]:
    for turn in turns:
        if turn.role == "tool":
            yield from map(_result, turn.tool_messages or [turn])
            continue
        thought = dig(turn.raw_data, "message", "reasoning_content")
        yield _said(turn.role, turn.content, turn.tool_calls) | ({"reasoning_content": thought} if thought else {})


def from_ticks(ticks: list[Tick]) -> list[Message]:
    """A speaker's words are joined until a tick in which they say nothing."""
    messages: list[Message] = []
    speaking: dict[str, Message] = {}
    for tick in ticks:
        for role, chunk, calls, results in (
            ("user", tick.user_chunk, tick.user_tool_calls, tick.user_tool_results),
            ("assistant", tick.agent_chunk, tick.agent_tool_calls, tick.agent_tool_results),
        ):
            if not chunk or not chunk.content:
                speaking.pop(role, None)
            elif role in speaking:
                speaking[role]["content"] += chunk.content
            else:
                speaking[role] = _said(role, chunk.content, [])
                messages.append(speaking[role])
            if calls:
                messages.append(_said(role, None, calls))
            messages.extend(map(_result, results))
    return messages
