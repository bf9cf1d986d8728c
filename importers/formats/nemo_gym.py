"""NeMo Gym's rollouts: a request, a response and a reward to a line, with `NAME_failures.jsonl` beside them."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ...schemas.validation import validated
from ..files.source import Source
from .entries import entry, hide_keys, warn_of_left_out
from .fields import AnyText, Loose, Object, as_count, as_text, dig, first_of, scalars_in
from .ids import Serial, digest
from .messages import Messages, Tools, prompt_length, system_message, task_of, text_from
from .protocol import Entry

NAME: str = "nemo-gym"
LACKS: str = "verdicts or steps"

_FAILURE = "_ng_failure_class"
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
    return _FAILURE in source.first or ("responses_create_params" in source.first and "response" in source.first)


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
    number = serial.next(record) if line.rollout_index is None else f"{line.rollout_index}-{digest(record)}"
    error = response.error
    if line.failure:
        error = ": ".join(filter(None, (line.failure, as_text(first_of(record, "error", "_ng_failure_judge_error")))))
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
        generated_tokens=as_count(response.usage.get("output_tokens")),
        details=details | scalars_in({"input_tokens": response.usage.get("input_tokens")}),
    )


def read(source: Source) -> Iterator[Entry]:
    files = [source]
    failures = source.path.with_name(f"{source.path.stem}_failures.jsonl")
    is_from_a_folder = source.path in source.reading.taken  # The folder's search then finds the failures too.
    if not is_from_a_folder and failures.is_file() and failures.stat().st_size:
        source.warn("failures", f"{failures} holds attempts that failed. They are imported too, with no reward.")
        files.append(source.at(failures))
    if is_from_a_folder and "_ng_task_index" in source.first:
        source.warn(
            "task index",
            f"{source.path}: lines with the same agent and `_ng_task_index` are one task, in all of a folder's files. "
            "Import the rollouts of different datasets as different runs.",
        )
    for file in files:
        serial = Serial()
        for place, record in file.records():
            yield _entry(file, place, record, serial)
