"""tau2-bench's results: one file, or `results.json` with a folder `simulations` beside it."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ...schemas.values import Message
from ..files.json_stream import Record
from ..files.source import Source
from .documents import whole_object
from .entries import Check, entry, from_flag, hide_keys
from .fields import AnyText, Loose, NoneIsEmpty, Object, Objects, as_count, as_text, dig, listed, numbers_in, scalars_in
from .ids import Serial, named_after
from .messages import prompt_length, tool_call
from .protocol import Entry

NAME: str = "tau2-bench"
LACKS: str = "steps or system prompts, and no verdicts but those on `nl_assertions`"

_CUT_SHORT = ("max_steps", "timeout", "context_window_exceeded")
_NEVER_RAN = "infrastructure_error"  # tau2-bench leaves these out of its own figures.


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
    if result.requestor == "user":
        message["requestor"] = "user"
    if result.error:
        message["error"] = True
    return message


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
    """The messages of a spoken conversation. A speaker's words are joined until a tick in which they say nothing."""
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


class _Assertion(Loose):
    nl_assertion: str
    met: bool | None
    justification: AnyText = None


class _VitaRubric(Loose):
    nl_rubric: str | None = None  # None where the judge was given no rubrics, and judged the whole.
    met: bool | None
    justification: AnyText = None


class _Grading(Loose):
    reward: float | None = None
    reward_breakdown: Object = Field(default_factory=dict)
    nl_assertions: Annotated[list[_Assertion], NoneIsEmpty] = Field(default_factory=list)
    nl_rubrics: Annotated[list[_VitaRubric], NoneIsEmpty] = Field(default_factory=list)
    db_check: Object = Field(default_factory=dict)
    env_assertions: Objects = Field(default_factory=list)
    action_checks: Objects = Field(default_factory=list)
    communicate_checks: Objects = Field(default_factory=list)


class _Simulation(Loose):
    task_id: str
    id: str | None = None
    termination_reason: str | None = None
    reward_info: _Grading | None = None
    messages: Annotated[list[Turn], NoneIsEmpty] = Field(default_factory=list)
    ticks: Annotated[list[Tick], NoneIsEmpty] = Field(default_factory=list)
    info: Object = Field(default_factory=dict)


class _Task(Loose):
    id: str
    ticket: AnyText = None
    instructions: AnyText = None  # VitaBench's.
    user_scenario: Object = Field(default_factory=dict)


def _results_file(source: Source) -> Source:
    return source.at(source.path / "results.json") if source.path.is_dir() else source


def has_results(first: dict[str, Any]) -> bool:
    has_runs = "simulations" in first or dig(first, "info", "agent_info") is not None
    return "tasks" in first and "info" in first and has_runs


def is_vitabench(first: dict[str, Any]) -> bool:
    tasks = listed(first.get("tasks"))
    gradings = [dig(run, "reward_info") for run in listed(first.get("simulations"))]
    has_its_tasks = any(dig(task, "instructions") and dig(task, "environment") for task in tasks)
    return has_its_tasks or any(isinstance(grading, dict) and "nl_rubrics" in grading for grading in gradings)


def recognises(source: Source) -> bool:
    if source.path.is_dir() and not ((source.path / "simulations").is_dir() and _results_file(source).path.is_file()):
        return False
    first = _results_file(source).first
    return has_results(first) and not is_vitabench(first)


def _prompts(source: Source) -> Iterator[tuple[str, str]]:
    for place, record in source.items("tasks"):
        task = validated(_Task, record, place)
        told = task.user_scenario.get("instructions")
        parts = [value for name, value in told.items() if name != "domain"] if isinstance(told, dict) else [told]
        yield (
            task.id,
            "\n\n".join(part for part in parts if isinstance(part, str)) or task.ticket or task.instructions or "",
        )


def _simulations(source: Source) -> Iterator[Record]:
    if source.first.get("simulations"):
        yield from source.items("simulations")
        return
    folder = source.path.parent / "simulations"
    files = sorted(folder.glob("[!.]*.json"))
    listed = sum(1 for _ in source.items("simulation_index"))
    if listed > len(files):
        raise BadInput(f"{source.path} lists {listed:,} simulations, and {folder} holds {len(files):,}.")
    for file in files:
        yield Record(str(file), whole_object(source.at(file)))


def _tools(info: Any) -> list[dict[str, Any]]:
    signatures = dig(info, "environment_info", "tool_defs")
    return [
        {
            "type": "function",
            "function": {"name": name, "description": dig(one, "doc"), "parameters": dig(one, "params")},
        }
        for name, one in (signatures.items() if isinstance(signatures, dict) else ())
    ]


def _code_checks(grading: _Grading) -> dict[str, Any]:
    """What the reward is made of."""
    checks = {
        "db_match": grading.db_check.get("db_match"),
        "actions": [[dig(one, "action", "name"), one.get("action_match")] for one in grading.action_checks],
        "env_assertions": [[dig(one, "env_assertion", "func_name"), one.get("met")] for one in grading.env_assertions],
        "communicated": [[one.get("info"), one.get("met")] for one in grading.communicate_checks],
    }
    return {name: value for name, value in checks.items() if value not in (None, [])}


def _checks(grading: _Grading) -> Iterator[Check]:
    worded = [(one.nl_assertion, one) for one in grading.nl_assertions]
    for criterion, one in [*worded, *((one.nl_rubric, one) for one in grading.nl_rubrics)]:
        rubric = "overall" if criterion is None else named_after(criterion)
        yield from_flag(rubric, one.met, one.justification, {"criterion": criterion})


def read(source: Source) -> Iterator[Entry]:
    return read_results(source, judge=NAME)


def read_results(source: Source, judge: str) -> Iterator[Entry]:
    source = _results_file(source)
    info = whole_object(source, without=("tasks", "simulations", "simulation_index")).get("info")
    source.hide_secrets_of(info)
    domain = as_text(dig(info, "environment_info", "domain_name"))
    prompts = dict(_prompts(source))
    tools = _tools(info)
    serial = Serial()
    for place, record in _simulations(source):
        run = validated(_Simulation, record, place)
        hide_keys(source, record)
        grading = run.reward_info or _Grading()
        error = as_text(run.info.get("error") or _NEVER_RAN) if run.termination_reason == _NEVER_RAN else None
        messages = list(from_turns(run.messages)) or from_ticks(run.ticks)
        greeted = [message["role"] for message in messages[:2]] == ["assistant", "user"]  # That greeting is scripted.
        tokens = [as_count(turn.usage.get("completion_tokens")) for turn in run.messages if turn.role == "assistant"]
        noted = ("trial", "termination_reason", "duration", "agent_cost", "user_cost")
        task = f"{domain or 'task'}-{run.task_id}"
        yield entry(
            source,
            place,
            {"id": task, "prompt": prompts.get(run.task_id), "types": domain and [domain]},
            _checks(grading),
            judge=judge,
            id=run.id or f"{task}-{serial.next(record)}",
            policy=dig(info, "agent_info", "llm"),
            reward=None if error else grading.reward,
            terms=numbers_in(grading.reward_breakdown),
            error=error,
            truncated=run.termination_reason in _CUT_SHORT,
            messages=messages,
            prompt_messages=prompt_length(messages, examples=int(greeted)),
            generated_tokens=as_count(sum(filter(None, tokens))) or None,
            tools=tools,
            details=scalars_in({name: record.get(name) for name in noted}) | _code_checks(grading),
        )
