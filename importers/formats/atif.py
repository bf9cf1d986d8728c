"""Agent trajectories in ATIF, Harbor's interchange format."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from ...schemas.validation import validated
from ...schemas.values import Message
from ..files.source import Source
from .documents import whole_object
from .entries import entry
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, dig, scalars_in
from .ids import Serial
from .messages import Tools, normalised, prompt_length, task_of, tool_call
from .protocol import Entry

NAME: str = "atif"
LACKS: str = "rewards, verdicts, task ids or steps"

_CONTINUATION = re.compile(r"(.+)\.cont-\d+\.json")


class _Call(Loose):
    function_name: str
    tool_call_id: str | None = None
    arguments: AnyText = None


class _Result(Loose):
    source_call_id: str | None = None
    content: Any = None
    subagent_trajectory_ref: Any = None


class _Observation(Loose):
    results: Annotated[list[_Result], NoneIsEmpty] = Field(default_factory=list)


class _Step(Loose):
    source: str
    message: Any = None
    model_name: str | None = None
    reasoning_content: AnyText = None
    tool_calls: Annotated[list[_Call], NoneIsEmpty] = Field(default_factory=list)
    observation: _Observation | None = None
    is_copied_context: bool | None = None


class _Agent(Loose):
    name: str | None = None
    model_name: str | None = None
    tool_definitions: Tools = Field(default_factory=list)


class _Document(Loose):
    steps: list[_Step]
    agent: _Agent | None = None
    session_id: str | None = None
    trajectory_id: str | None = None
    continued_trajectory_ref: str | None = None
    final_metrics: Object = Field(default_factory=dict)


class Trajectory(NamedTuple):
    """A trajectory joined with its continuations."""

    documents: list[_Document]
    files: list[Path]
    messages: list[Message]

    @property
    def tools(self) -> list[dict[str, Any]]:
        return (self.documents[0].agent or _Agent()).tool_definitions


def is_trajectory(record: dict[str, Any]) -> bool:
    return str(record.get("schema_version")).startswith("ATIF") and "steps" in record


def recognises(source: Source) -> bool:
    return is_trajectory(source.first)


def policy_name(agent: str | None, model: str | None) -> str:
    return "/".join(filter(None, (agent, model)))


def _messages(source: Source, step: _Step) -> Iterator[Message]:
    calls = [tool_call(call.tool_call_id, call.function_name, call.arguments) for call in step.tool_calls]
    role = "assistant" if step.source == "agent" else step.source
    yield {"role": role, "content": step.message, "reasoning_content": step.reasoning_content, "tool_calls": calls}
    for result in step.observation.results if step.observation else ():
        if result.subagent_trajectory_ref:
            source.warn(
                "subagents", f"{source.path}: the steps of subagents are not part of their caller's transcript."
            )
        if result.content is not None:
            call = result.source_call_id or (step.tool_calls[0].tool_call_id if len(calls) == 1 else None)
            yield {"role": "tool" if calls or call else "user", "tool_call_id": call, "content": result.content}


def _continuation(source: Source, name: str, read: list[Path]) -> Path | None:
    """The file that continues a trajectory. It must lie beside it, so that a log cannot bring in other files."""
    path = source.path.parent / name
    if Path(name).parent == Path() and os.path.isfile(path) and path not in read:  # noqa: PTH113 Takes any name.
        return path
    source.warn(
        "continuation", f"{read[-1]} is continued in {name!r:.80}, which is not beside it. The rest is missing."
    )
    return None


def trajectory(source: Source, place: str, record: Any) -> Trajectory:
    found = Trajectory([], [source.path], [])
    while True:
        document = validated(_Document, record, place)
        source.hide_secrets_of([dig(record, "agent", "extra"), record.get("extra")])
        steps = (step for step in document.steps if not (found.documents and step.is_copied_context))
        found.messages.extend(normalised([message for step in steps for message in _messages(source, step)]))
        found.documents.append(document)
        name = document.continued_trajectory_ref
        path = _continuation(source, name, found.files) if name else None
        if path is None:
            return found
        found.files.append(path)
        place = str(path)
        record = whole_object(source.at(path))


def _beginning(source: Source) -> Source:
    """The first file of the trajectory that this one continues, or a folder would give its steps twice."""
    named = _CONTINUATION.fullmatch(source.path.name)
    path = source.path.with_name(f"{named[1]}.json") if named else None
    if path is None or not path.is_file():
        return source
    first = source.at(path)
    return first if source.path in trajectory(first, str(path), whole_object(first)).files else source


def read(source: Source) -> Iterator[Entry]:
    source = _beginning(source)
    serial = Serial()
    for place, record in source.records():
        whole = trajectory(source, place, record)
        first = whole.documents[0]
        totals = whole.documents[-1].final_metrics
        agent = first.agent or _Agent()
        length = prompt_length(whole.messages)
        model = agent.model_name or next((step.model_name for step in first.steps if step.model_name), None)
        yield entry(
            source,
            place,
            task_of(whole.messages[:length]),
            # Several trajectories may share a session.
            id=f"{first.trajectory_id or first.session_id or NAME}-{serial.next([record, whole.messages])}",
            policy=policy_name(agent.name, model),
            messages=whole.messages,
            prompt_messages=length,
            tools=whole.tools,
            generated_tokens=as_count(totals.get("total_completion_tokens")),
            details=scalars_in(totals),
        )
