"""SWE-agent's trajectories: one `.traj` file to a task."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from ...schemas.validation import validated
from ...schemas.values import Message, parsed
from ..files.source import Source
from .documents import whole_object
from .entries import entry, hide_keys
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, as_text, dig, listed, scalars_in
from .ids import digest
from .messages import Messages, prompt_length, task_of, tool_call
from .protocol import Entry
from .swe_bench import JUDGE, report_near

NAME: str = "swe-agent"
LACKS: str = "steps or tool definitions, and no rewards or verdicts unless SWE-bench's report.json is near"

_KEPT = ("role", "content", "tool_calls", "reasoning_content")
_CUT_SHORT = ("exit_cost", "exit_context", "exit_total_execution_time")
_BROKE = ("exit_error", "exit_api", "exit_environment_error")


class _Step(Loose):
    action: AnyText = None
    response: AnyText = None
    observation: AnyText = None


class _Trajectory(Loose):
    history: Messages
    trajectory: Annotated[list[_Step], NoneIsEmpty] = Field(default_factory=list)
    info: Object = Field(default_factory=dict)


def recognises(source: Source) -> bool:
    history = listed(source.first.get("history"))
    has_its_fields = bool(history) and dig(history[0], "role") is not None and dig(history[0], "agent") is not None
    return has_its_fields or all(name in source.first for name in ("history", "trajectory", "info"))


def _message(given: Message) -> Message:
    message = {name: given[name] for name in _KEPT if name in given}
    answered = listed(given.get("tool_call_ids"))
    return message | {"tool_call_id": answered[0]} if answered else message


def _missing_end(history: list[Message], steps: list[_Step]) -> Iterator[Message]:
    """The last messages, which only `trajectory` has: `history` is what the model was last sent."""
    replies = [one for one in history if one["role"] == "assistant" and not one.get("is_demo")]
    held = len(replies)
    if replies:
        # `trajectory` also has steps that were refused, so the last reply may stand later there.
        last = (as_text(replies[-1].get("action")) or "").strip()
        same = (n for n in range(held, len(steps) + 1) if (steps[n - 1].action or "").strip() == last)
        held = next(same, held)
    calls_tools = any("tool_calls" in reply for reply in replies)
    role = "tool" if calls_tools else "user"
    if replies and history[-1] is replies[-1] and held <= len(steps) and steps[held - 1].observation:
        call = dig((history[-1].get("tool_calls") or [None])[0], "id")
        yield {"role": role, "content": steps[held - 1].observation} | ({"tool_call_id": call} if call else {})
    for number, step in enumerate(steps[held:], held + 1):
        words = (step.action or "").split(maxsplit=1)
        if not words:  # SWE-agent's own note of why it stopped, which `exit_status` also gives.
            continue
        reply: Message = {"role": "assistant", "content": step.response}
        result: Message = {"role": role, "content": step.observation or ""}
        if calls_tools:
            reply["tool_calls"] = [tool_call(f"step-{number}", words[0], {"action": step.action} if words[1:] else {})]
            result["tool_call_id"] = f"step-{number}"
        yield from (reply, result)


def _instance(source: Source, config: Any) -> str | None:
    by_name = source.path.stem if source.path.suffix == ".traj" else None
    return as_text(dig(config, "problem_statement", "id")) or by_name


def read(source: Source) -> Iterator[Entry]:
    place = str(source.path)
    record = whole_object(source, without=("attempts",))
    log = validated(_Trajectory, record, place)
    config = parsed(record.get("replay_config"))
    hide_keys(source, config)
    source.hide_secrets_of([dig(config, "agent", "model"), dig(config, "agent", "tools", "env_variables")])
    if "attempts" in source.first:
        source.warn("attempts", f"{place}: of several attempts at a task, only the one that was chosen is read.")
    if len({as_text(message.get("agent")) for message in log.history} - {None}) > 1:
        source.warn("agents", f"{place}: the messages of several agents are in one transcript, as in `history`.")
    end = list(_missing_end(log.history, log.trajectory))
    if end:
        source.warn("end", f"{place}: `history` lacks the last step or its result. It is taken from `trajectory`.")
    messages = [*map(_message, log.history), *end]
    examples = sum(one["role"] == "assistant" and bool(one.get("is_demo")) for one in log.history)
    length = prompt_length(messages, examples)
    instance = _instance(source, config)
    task = task_of([_message(one) for one in log.history[:length] if not one.get("is_demo")])
    reward, checks = report_near(source, instance)
    status = as_text(log.info.get("exit_status")) or ""
    stats = log.info.get("model_stats")
    figures = {"model_calls": "api_calls", "input_tokens": "tokens_sent", "cost": "instance_cost"}
    yield entry(
        source,
        place,
        task | {"id": instance or task["id"]},
        checks,
        judge=JUDGE,
        id=f"{instance or NAME}-{digest(record)}",
        policy=dig(config, "agent", "model", "name"),
        reward=reward,
        error=status if reward is None and status in _BROKE else None,
        truncated=any(cause in status for cause in _CUT_SHORT),
        messages=messages,
        prompt_messages=length,
        generated_tokens=as_count(dig(stats, "tokens_received")) or None,
        details=scalars_in({"exit_status": status} | {name: dig(stats, own) for name, own in figures.items()})
        | ({"patch": log.info["submission"]} if isinstance(log.info.get("submission"), str) else {}),
    )
