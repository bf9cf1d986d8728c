"""tau2-bench's results: one file, or `results.json` with a folder `simulations` beside it."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ..files.json_stream import Record
from ..files.source import Source
from .checks import from_flag
from .documents import whole_object
from .entries import entry
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, as_text, dig, numbers_in, scalars_in
from .ids import Serial, named_after
from .messages import prompt_length
from .protocol import Entry
from .tau2_transcript import Tick, Turn, from_ticks, from_turns

NAME: str = "tau2-bench"
LACKS: str = "steps or system prompts, and no verdicts but those on `nl_assertions`"

_CUT_SHORT = ("max_steps", "timeout", "context_window_exceeded")
_NEVER_RAN = "infrastructure_error"  # tau2-bench leaves these out of its own figures.
_Objects = Annotated[list[dict[str, Any]], NoneIsEmpty]


class _Assertion(Loose):
    nl_assertion: str
    met: bool | None
    justification: AnyText = None


class _Grading(Loose):
    reward: float | None = None
    reward_breakdown: Object = Field(default_factory=dict)
    nl_assertions: Annotated[list[_Assertion], NoneIsEmpty] = Field(default_factory=list)
    db_check: Object = Field(default_factory=dict)
    env_assertions: _Objects = Field(default_factory=list)
    action_checks: _Objects = Field(default_factory=list)
    communicate_checks: _Objects = Field(default_factory=list)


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
    user_scenario: Object = Field(default_factory=dict)


def _results_file(source: Source) -> Source:
    return source.at(source.path / "results.json") if source.path.is_dir() else source


def recognises(source: Source) -> bool:
    if source.path.is_dir() and not ((source.path / "simulations").is_dir() and _results_file(source).path.is_file()):
        return False
    first = _results_file(source).first
    return (
        "tasks" in first
        and "info" in first
        and ("simulations" in first or dig(first, "info", "agent_info") is not None)
    )


def _prompts(source: Source) -> Iterator[tuple[str, str]]:
    for place, record in source.items("tasks"):
        task = validated(_Task, record, place)
        told = task.user_scenario.get("instructions")
        parts = [value for name, value in told.items() if name != "domain"] if isinstance(told, dict) else [told]
        yield task.id, "\n\n".join(part for part in parts if isinstance(part, str)) or task.ticket or ""


def _simulations(source: Source) -> Iterator[Record]:
    if source.first.get("simulations"):
        yield from source.items("simulations")
        return
    folder = source.path.parent / "simulations"
    files = sorted(folder.glob("[!.]*.json"))
    if (listed := sum(1 for _ in source.items("simulation_index"))) > len(files):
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


def read(source: Source) -> Iterator[Entry]:
    source = _results_file(source)
    info = whole_object(source, without=("tasks", "simulations", "simulation_index")).get("info")
    source.hide_secrets_of(info)
    domain = as_text(dig(info, "environment_info", "domain_name"))
    prompts, tools, serial = dict(_prompts(source)), _tools(info), Serial()
    for place, record in _simulations(source):
        run = validated(_Simulation, record, place)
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
            [
                from_flag(named_after(one.nl_assertion), one.met, one.justification, {"criterion": one.nl_assertion})
                for one in grading.nl_assertions
            ],
            judge=NAME,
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
