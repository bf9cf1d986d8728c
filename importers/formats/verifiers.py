"""The `results.jsonl` of verifiers, with the `metadata.json` beside it, and the `traces.jsonl` that took its place."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from ...schemas.secrets import api_keys_in
from ...schemas.validation import validated
from ..files.source import Source
from . import verifiers_traces
from .checks import from_score, voided
from .documents import whole_object
from .entries import entry
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, as_text, dig, numbers_in, scalars_in
from .ids import Serial
from .messages import Messages, Tools, task_of, text_from
from .protocol import Entry

NAME: str = "verifiers"
LACKS: str = "judges' reasons or rubric wording"

_NO_RUBRIC = re.compile(r"reward|advantage|answer|task|(.*_)?id|.*_(ms|time|seconds|calls)")
_MONITORS = ("num_turns", "sandbox_oom", "sandbox_timeout", "agent_error", "agent_timeout")  # Not an environment's own.


class _Metadata(Loose):
    model: str | None = None
    state_columns: Annotated[list[str], NoneIsEmpty] = Field(default_factory=list)
    tools: Tools = Field(default_factory=list)


class _Row(Loose):
    prompt: Annotated[Messages, text_from("user")]
    completion: Annotated[Messages, text_from("assistant")]
    reward: float | None
    answer: AnyText = None
    metrics: Object = Field(default_factory=dict)
    error: Any = None
    is_truncated: bool | None = None
    tool_defs: Tools = Field(default_factory=list)
    oai_tools: Tools = Field(default_factory=list)


def recognises(source: Source) -> bool:
    return source.first.keys() >= {"prompt", "completion", "reward"} or verifiers_traces.is_traced(source.first)


def _metadata(source: Source) -> _Metadata:
    if not (path := source.path.with_name("metadata.json")).is_file():
        return _Metadata()
    settings = whole_object(source.at(path))
    source.hide_secrets_of(settings)
    return validated(_Metadata, settings, str(path))


def _measures(record: dict[str, Any], row: _Row, metadata: _Metadata) -> dict[str, Any]:
    """Newer files gather them under `metrics`. In older ones, each is a column."""
    return row.metrics or {
        name: value
        for name, value in record.items()
        if type(value) in (int, float) and name not in metadata.state_columns
    }


def _result(source: Source, place: str, record: Any, metadata: _Metadata, serial: Serial) -> Entry:
    if isinstance(record, dict) and "oai_tools" not in record:
        record = record | {"oai_tools": dig(record, "info", "oai_tools")}
    row = validated(_Row, record, place)
    source.reading.secrets |= api_keys_in(record.get("info"))
    error = as_text(dig(row.error, "error_chain_repr") or dig(row.error, "message") or row.error or None)
    measures = _measures(record, row, metadata)
    rubrics = [name for name in measures if not _NO_RUBRIC.fullmatch(name) and not (row.metrics and name in _MONITORS)]
    task, kind = task_of(row.prompt, row.answer), record.get("task")
    if not row.prompt:
        task["id"] += f"-{record.get('example_id', record.get('id'))}"
    noted = {name: record.get(name) for name in ("id", "example_id", "stop_condition", "advantage")}
    return entry(
        source,
        place,
        task | {"types": [kind] if isinstance(kind, str) and kind not in ("", "default") else None},
        [voided(name) if error else from_score(source, name, measures[name]) for name in rubrics],
        judge=NAME,
        id=f"result-{serial.next(record)}",
        policy=metadata.model,
        reward=None if error else row.reward,
        terms=numbers_in({name: value for name, value in measures.items() if name not in (*noted, "reward", "answer")}),
        error=error,
        truncated=row.is_truncated,
        messages=row.prompt + row.completion,
        prompt_messages=len(row.prompt),
        tools=row.tool_defs or row.oai_tools or metadata.tools,
        generated_tokens=as_count(dig(record, "token_usage", "output_tokens")),
        details=scalars_in(noted | {"logged_reward": row.reward if error else None}),
    )


def read(source: Source) -> Iterator[Entry]:
    if source.path.is_dir():
        traces = source.path / "traces.jsonl"
        source = source.at(traces if traces.is_file() else source.path / "results.jsonl")
    metadata = _metadata(source)
    serial = Serial(metadata.model)
    for place, record in source.records():
        if verifiers_traces.is_traced(record):
            yield from verifiers_traces.entries(source, place, record, judge=NAME)
        else:
            yield _result(source, place, record, metadata, serial)
