"""The `results.jsonl` of verifiers, with the `metadata.json` beside it, and the `traces.jsonl` that took its place."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ...schemas.values import Message
from ..files.source import Source
from .documents import whole_object
from .entries import entry, from_score, hide_keys, voided, warn_of_left_out, warn_of_missing
from .faults import is_unnamed_fault
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, as_text, dig, from_text, numbers_in, scalars_in
from .ids import Serial, digest
from .messages import Messages, Tools, checked_messages, task_of, text_from
from .protocol import Entry

_CUT_SHORT = ("max_turns", "max_input_tokens", "max_output_tokens", "max_total_tokens", "compaction_failed")
NAME: str = "verifiers"
LACKS: str = "judges' reasons or rubric wording"

_NO_RUBRIC = re.compile(r"reward|advantage|answer|task|(.*_)?id|.*_(ms|time|seconds|calls)")
_MONITORS = ("num_turns", "sandbox_oom", "sandbox_timeout", "agent_error", "agent_timeout")  # Not an environment's own.


class _Error(Loose):
    type: str = "Error"
    message: AnyText = None


class _Reward(Loose):
    score: float | None
    weight: float = 1.0


class _Node(Loose):
    message: Message
    parent: int | None = None
    sampled: bool = False


class _Question(Loose):
    prompt: Annotated[Messages, text_from("user")] = Field(default_factory=list)
    answer: AnyText = None


class _Task(Loose):
    data: _Question


class _Trace(Loose):
    """An episode has the same `id`, `task`, `ok` and `errors`."""

    id: str
    task: _Task
    agent: Object = Field(default_factory=dict)
    nodes: list[_Node] = Field(default_factory=list)
    tools: Tools = Field(default_factory=list)
    calls: list[dict[str, Any]] = Field(default_factory=list)
    # Older traces give each reward as one number, already weighted.
    rewards: dict[
        str, Annotated[_Reward, BeforeValidator(lambda one: one if isinstance(one, dict) else {"score": one})]
    ] = Field(default_factory=dict)
    metrics: Object = Field(default_factory=dict)
    stop_condition: str | None = None
    ok: bool | None = None
    errors: Annotated[list[_Error], NoneIsEmpty] = Field(default_factory=list)


class _Episode(Loose):
    traces: list[dict[str, Any]] = Field(default_factory=list)


def _is_traced(record: Any) -> bool:
    return isinstance(dig(record, "task", "data"), dict) and ("nodes" in record or "traces" in record)


def _last_branch(place: str, nodes: list[_Node]) -> list[_Node]:
    """The path to the last node. The messages form a tree, which forks where a context was rewritten or a subagent
    ran.
    """
    branch: list[_Node] = []
    at = len(nodes) - 1 if nodes else None
    while at is not None:
        node = nodes[at]
        branch.append(node)
        if node.parent is not None and not 0 <= node.parent < at:
            raise BadInput(f"{place}: the parent of node {at} is no earlier node.")
        at = node.parent
    return branch[::-1]


def _error(trace: _Trace) -> str | None:
    """Why a trace failed, if it did. One that is `ok` may list the errors of attempts that were retried."""
    if trace.ok or (trace.ok is None and not trace.errors):
        return None
    return f"{trace.errors[-1].type}: {trace.errors[-1].message}" if trace.errors else "the rollout did not finish"


def _trace_entries(source: Source, place: str, line: dict[str, Any]) -> Iterator[Entry]:
    """Reads a line of `traces.jsonl`: one trace, or an episode with a trace for each agent."""
    work = dig(line, "run", "work") or line.get("run")
    training = dig(work, "type") == "train"
    step = as_count(dig(work, "step"))
    for record in validated(_Episode, line, place).traces or [line]:
        trace = validated(_Trace, {"task": line["task"]} | record, place)
        source.hide_secrets_of([trace.agent, record.get("runtime")])
        branch = _last_branch(place, trace.nodes)
        error = _error(trace)
        if len(branch) < len(trace.nodes):
            source.warn("branches", f"{place}: this trace forks. The transcript of such a trace is its last branch.")
        messages = checked_messages([node.message for node in branch], place)
        length = next((number for number, node in enumerate(branch) if node.sampled), len(branch))
        scores = {name: reward.score for name, reward in trace.rewards.items()}
        parts = [reward.score * reward.weight for reward in trace.rewards.values() if reward.score is not None]
        last_call = trace.calls[-1] if trace.calls else {}
        tokens = (as_count(dig(call, "usage", "completion_tokens")) for call in trace.calls)
        yield entry(
            source,
            place,
            task_of(trace.task.data.prompt or messages[:length], trace.task.data.answer),
            [voided(name) if error else from_score(source, name, score) for name, score in scores.items()],
            judge=NAME,
            id=trace.id,
            split="train" if training else "eval",
            step=step if step or not training else 1,
            group=dig(line, "group", "id"),
            policy=as_text(trace.agent.get("model") or dig(trace.agent, "config", "model") or last_call.get("model")),
            reward=sum(parts) if parts and not error else None,
            terms=numbers_in(trace.metrics | scores),
            error=error,
            truncated=trace.stop_condition in _CUT_SHORT or last_call.get("finish_reason") == "length",
            messages=messages,
            prompt_messages=length,
            tools=trace.tools,
            generated_tokens=as_count(sum(filter(None, tokens))) or None,
            details=scalars_in({"stop_condition": trace.stop_condition, "agent": trace.agent.get("name")}),
        )


class _Metadata(Loose):
    model: str | None = None
    num_examples: Any = None
    rollouts_per_example: Any = None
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
    return source.first.keys() >= {"prompt", "completion", "reward"} or _is_traced(source.first)


def _metadata(source: Source) -> _Metadata:
    path = source.path.with_name("metadata.json")
    if not path.is_file():
        return _Metadata()
    settings = whole_object(source.at(path))
    source.hide_secrets_of(settings)
    return validated(_Metadata, settings, str(path))


def _measures(record: dict[str, Any], row: _Row, metadata: _Metadata) -> dict[str, Any]:
    """A row's metrics. Newer files gather them under `metrics`, and in older ones each is a column."""
    return row.metrics or {
        name: value
        for name, value in record.items()
        if type(value) in (int, float) and name not in metadata.state_columns
    }


def _may_be_a_metric(name: str, value: Any, metadata: _Metadata) -> bool:
    is_known = name in (*_Row.model_fields, *metadata.state_columns, "is_completed") or _NO_RUBRIC.fullmatch(name)
    return not is_known and isinstance(value, bool | str) and isinstance(from_text(value), bool | float)


def _question(record: Any) -> str:
    return digest(dig(record, "prompt"), dig(record, "answer"))


def _shared_questions(source: Source) -> set[str]:
    """The prompts, with their answers, that several examples have, as tasks do that differ only in their sandbox."""
    if "example_id" not in source.first:
        return set()
    examples = {(_question(record), as_text(dig(record, "example_id"))) for _, record in source.records()}
    counts = Counter(question for question, _ in examples)
    return {question for question, count in counts.items() if count > 1}


def _result(source: Source, place: str, record: Any, metadata: _Metadata, serial: Serial, shared: set[str]) -> Entry:
    if isinstance(record, dict) and "oai_tools" not in record:
        record = record | {"oai_tools": dig(record, "info", "oai_tools")}
    row = validated(_Row, record, place)
    hide_keys(source, record)
    error = as_text(dig(row.error, "error_chain_repr") or dig(row.error, "message") or row.error or None)
    measures = _measures(record, row, metadata)
    rubrics = [name for name in measures if not _NO_RUBRIC.fullmatch(name) and not (row.metrics and name in _MONITORS)]
    rubrics += [name for name in measures if name in source.reading.faults and name not in rubrics]
    rubrics = [name for name in rubrics if not is_unnamed_fault(source, name)]
    if not row.metrics:  # Where each metric is a column, a flag or a text may be one too.
        unread = {name: value for name, value in record.items() if _may_be_a_metric(name, value, metadata)}
        warn_of_left_out(source, place, unread, ())
    task = task_of(row.prompt, row.answer)
    kind = record.get("task")
    if not row.prompt or (shared and _question(record) in shared):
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
    shared = _shared_questions(source)
    rows = 0
    for place, record in source.records():
        if _is_traced(record):
            yield from _trace_entries(source, place, record)
        else:
            rows += 1
            yield _result(source, place, record, metadata, serial, shared)
    if rows:
        planned = (as_count(metadata.num_examples) or 0) * (as_count(metadata.rollouts_per_example) or 0)
        warn_of_missing(source, rows, planned, "rollouts")
