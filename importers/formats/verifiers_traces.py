"""A line of verifiers' `traces.jsonl`: one trace, or an episode with a trace for each agent."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ...schemas.values import Message
from ..files.source import Source
from .checks import from_score, voided
from .entries import entry
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, as_text, dig, numbers_in, scalars_in
from .messages import Messages, Tools, task_of, text_from
from .protocol import Entry

_CUT_SHORT = ("max_turns", "max_input_tokens", "max_output_tokens", "max_total_tokens", "compaction_failed")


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


class _Branch(Loose):
    messages: Messages


def is_traced(record: Any) -> bool:
    return isinstance(dig(record, "task", "data"), dict) and ("nodes" in record or "traces" in record)


def _last_branch(place: str, nodes: list[_Node]) -> list[_Node]:
    """The messages form a tree, which forks where a context was rewritten or a subagent ran."""
    branch, at = list[_Node](), len(nodes) - 1 if nodes else None
    while at is not None:
        branch.append(node := nodes[at])
        if node.parent is not None and not 0 <= node.parent < at:
            raise BadInput(f"{place}: the parent of node {at} is no earlier node.")
        at = node.parent
    return branch[::-1]


def _error(trace: _Trace) -> str | None:
    """A trace that is `ok` may list the errors of attempts that were retried."""
    if trace.ok or (trace.ok is None and not trace.errors):
        return None
    return f"{trace.errors[-1].type}: {trace.errors[-1].message}" if trace.errors else "the rollout did not finish"


def entries(source: Source, place: str, line: dict[str, Any], judge: str) -> Iterator[Entry]:
    work = dig(line, "run", "work") or line.get("run")
    training, step = dig(work, "type") == "train", as_count(dig(work, "step"))
    for record in validated(_Episode, line, place).traces or [line]:
        trace = validated(_Trace, {"task": line["task"]} | record, place)
        source.hide_secrets_of([trace.agent, record.get("runtime")])
        branch, error = _last_branch(place, trace.nodes), _error(trace)
        if len(branch) < len(trace.nodes):
            source.warn("branches", f"{place}: this trace forks. The transcript of such a trace is its last branch.")
        messages = validated(_Branch, {"messages": [node.message for node in branch]}, place).messages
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
            judge=judge,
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
