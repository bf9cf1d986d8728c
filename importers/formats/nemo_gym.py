"""NeMo Gym's rollouts: a request, a response and a reward to a line, with `NAME_failures.jsonl` beside them."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ...schemas.validation import validated
from ...schemas.values import parsed
from ..files.source import Source
from .entries import entry, hide_keys, warn_of_left_out
from .fields import AnyText, Loose, Object, as_count, as_text, dig, first_of, scalars_in
from .ids import Serial, digest
from .messages import Messages, Tools, prompt_length, system_message, task_of, text_from
from .protocol import Entry

NAME: str = "nemo-gym"
LACKS: str = "verdicts or steps"

_FAILURE = "_ng_failure_class"
_FAILURES = "_failures.jsonl"
_READ = ("responses_create_params", "response", "reward", "agent_ref", "expected_answer", "truncated")


class _Request(Loose):
    input: Annotated[Messages, text_from("user")] = Field(default_factory=list)
    instructions: AnyText = None
    tools: Tools = Field(default_factory=list)
    model: str | None = None


def _last_transition(output: Any) -> Any:
    """Some agents list the whole conversation anew after each step."""
    return output[-1] if isinstance(output, list) and output and isinstance(output[-1], list) else output


class _Response(Loose):
    output: Annotated[Messages, BeforeValidator(_last_transition)] = Field(default_factory=list)
    model: str | None = None
    usage: Object = Field(default_factory=dict)
    error: AnyText = None
    incomplete_details: Object = Field(default_factory=dict)


class _Line(Loose):
    request: _Request | None = Field(None, alias="responses_create_params")
    response: _Response | None = None
    reward: float | None = None
    expected_answer: AnyText = None
    task_index: int | None = Field(None, alias="_ng_task_index")
    rollout_index: int | None = Field(None, alias="_ng_rollout_index")
    failure: AnyText = Field(None, alias=_FAILURE)


def recognises(source: Source) -> bool:
    first = source.first
    if _holds_failures(source) and ("_ng_task_index" in first or "responses_create_params" in first):
        return True
    return _FAILURE in first or ("responses_create_params" in first and "response" in first)


def _holds_failures(source: Source) -> bool:
    return source.path.name.endswith(_FAILURES)


def _entry(source: Source, place: str, record: Any, serial: Serial) -> Entry:
    line = validated(_Line, record, place)
    hide_keys(source, record)
    request = line.request or _Request()
    response = line.response or _Response()
    if dig(record, "response", "contains_transitions"):
        source.warn("transitions", f"{place}: of the conversation after each step, the last is the transcript.")
    # An environment may speak first, in the response.
    opening = prompt_length(response.output)
    prompt = system_message(request.instructions) + request.input + response.output[:opening]
    task = task_of(prompt, line.expected_answer)
    if line.task_index is not None:  # A task's prompts may differ, as where cards are dealt.
        task["id"] = f"{dig(record, 'agent_ref', 'name') or 'task'}-{line.task_index}"
        if not _holds_failures(source) and (earlier := source.earlier_file_with(f"task {task['id']}")):
            source.warn(
                "task index",
                f"{place}: {earlier} has the same agent and `_ng_task_index`, and such lines are one task. "
                "Import the rollouts of different datasets as different runs.",
            )
    number = serial.next(record) if line.rollout_index is None else f"{line.rollout_index}-{digest(record)}"
    error = response.error
    if line.failure or _holds_failures(source):
        cause = as_text(first_of(record, "error", "_ng_failure_judge_error"))
        error = ": ".join(filter(None, (line.failure, cause))) or error or "the attempt failed"
    details = scalars_in({name: value for name, value in record.items() if name not in _READ})
    warn_of_left_out(source, place, record, (*_READ, *details))
    return entry(
        source,
        place,
        task,
        id=f"{task['id']}-{number}",
        policy=response.model or request.model,
        reward=None if error else line.reward,
        error=error,
        truncated=record.get("truncated") is True or response.incomplete_details.get("reason") == "max_output_tokens",
        messages=prompt + response.output[opening:],
        prompt_messages=len(prompt),
        tools=request.tools,
        generated_tokens=as_count(parsed(response.usage.get("output_tokens"))),
        details=details | scalars_in({"input_tokens": response.usage.get("input_tokens")}),
    )


def read(source: Source) -> Iterator[Entry]:
    files = [source]
    failures = source.path.with_name(source.path.stem + _FAILURES)
    is_from_a_folder = source.path in source.reading.taken  # The folder's search then finds the failures too.
    if not is_from_a_folder and failures.is_file() and failures.stat().st_size:
        source.warn("failures", f"{failures} holds attempts that failed. They are imported too, with no reward.")
        files.append(source.at(failures))
    for ending in ("_aggregate_metrics.json", "_materialized_inputs.jsonl"):  # They add nothing, and need no note.
        source.reading.taken.add(source.path.with_name(source.path.stem + ending))
    for file in files:
        serial = Serial()
        for place, record in file.records():
            yield _entry(file, place, record, serial)
