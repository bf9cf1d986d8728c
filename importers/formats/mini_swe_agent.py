"""mini-swe-agent's trajectories: `ID.traj.json`, or the bare list of messages that its first versions wrote."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from ...schemas.validation import validated
from ...schemas.values import Message
from ..files.source import Source
from .entries import entry, hide_keys
from .fields import Loose, Object, Objects, as_count, as_text, dig, first_of, listed, scalars_in
from .ids import Serial, digest
from .messages import checked_messages, prompt_length, task_of
from .protocol import Entry
from .swe_bench import JUDGE, report_near

NAME: str = "mini-swe-agent"
LACKS: str = "steps or tool definitions, and no rewards or verdicts unless SWE-bench's report.json is near"

_ENDING = ".traj.json"
_INSTANCE = re.compile(r".+__.+-\d+")  # As in django__django-16255.
_CUT_SHORT = ("LimitsExceeded", "TimeExceeded")
_NO_ERROR = ("", "Submitted", "RepeatedFormatError", *_CUT_SHORT)  # Any other status is an exception's name.


class _Trajectory(Loose):
    messages: Objects
    instance_id: str | None = None
    info: Object = Field(default_factory=dict)


def _is_bare(first: dict[str, Any]) -> bool:
    return first.get("role") in ("system", "user") and set(first) - {"extra", "timestamp"} == {"role", "content"}


def recognises(source: Source) -> bool:
    first = source.first
    has_summary = "messages" in first and dig(first, "info", "model_stats") is not None
    return str(first.get("trajectory_format")).startswith(NAME) or has_summary or _is_bare(first)


def _items(given: Message) -> list[Any]:
    """A message without what the agent noted on it. With the Responses API, a reply is the whole response."""
    if given.get("object") == "response":
        return listed(given.get("output"))
    message = {name: value for name, value in given.items() if name not in ("extra", "provider_specific_fields")}
    choices = listed(dig(given, "extra", "response", "choices"))
    thought = first_of(dig(choices[0], "message"), "reasoning_content", "reasoning") if choices else None
    return [{"reasoning_content": thought} | message if isinstance(thought, str) else message]


def _tokens(messages: list[Message], *names: str) -> int | None:
    usages = [dig(one, "extra", "response", "usage") or one.get("usage") for one in messages]
    return as_count(sum(as_count(first_of(usage, *names)) or 0 for usage in usages)) or None


def _entry(source: Source, place: str, record: Any) -> Entry:
    log = validated(_Trajectory, record, place)
    config = log.info.get("config")
    hide_keys(source, record)
    source.hide_secrets_of([dig(config, "model", "model_kwargs"), dig(config, "environment", "env")])
    # The message from `exit` is the agent's own note, of which `info` has the status and the submission.
    items = [item for one in log.messages if one.get("role") != "exit" for item in _items(one)]
    messages = checked_messages(items, place)
    length = prompt_length(messages)
    task = task_of(messages[:length])
    name = source.path.name.removesuffix(_ENDING)
    reward, checks = report_near(source, log.instance_id or name)
    # A run on SWE-bench gives each instance a folder. Other files' names, such as last_mini_run, name no task.
    names_a_task = name == source.path.absolute().parent.name or _INSTANCE.fullmatch(name) or reward is not None
    instance = log.instance_id or (name if names_a_task else None)
    status = as_text(log.info.get("exit_status")) or ""
    submission = log.info.get("submission")
    details = {
        "exit_status": status,
        "model_calls": dig(log.info, "model_stats", "api_calls"),
        "input_tokens": _tokens(log.messages, "prompt_tokens", "input_tokens"),
        "cost": dig(log.info, "model_stats", "instance_cost"),
    }
    return entry(
        source,
        place,
        task | {"id": instance or task["id"]},
        checks,
        judge=JUDGE,
        id=f"{instance or NAME}-{digest(record)}",
        policy=dig(config, "model", "model_name"),
        reward=reward,
        error=status if reward is None and status not in _NO_ERROR else None,
        truncated=status in _CUT_SHORT,
        messages=messages,
        prompt_messages=length,
        generated_tokens=_tokens(log.messages, "completion_tokens", "output_tokens"),
        details=scalars_in(details) | ({"patch": submission} if submission and isinstance(submission, str) else {}),
    )


def read(source: Source) -> Iterator[Entry]:
    if "role" in source.first:
        yield _entry(source, str(source.path), {"messages": [message for _, message in source.records()]})
        return
    serial = Serial()
    for place, record in source.records():
        source.reading.former_ids[f"chat-{serial.next(record)}"] = place
        yield _entry(source, place, record)
