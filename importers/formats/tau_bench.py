"""tau-bench's results: one list, with an item for each trial of each task."""

import re
from collections.abc import Iterator

from pydantic import Field

from ...schemas.validation import validated
from ..files.source import Source
from .entries import entry, hide_keys
from .fields import Loose, Object, as_text, dig, numbers_in, scalars_in
from .ids import Serial
from .messages import Messages, prompt_length, text_of
from .protocol import Entry

NAME: str = "tau-bench"
LACKS: str = "verdicts, steps or tool definitions, and no model name outside the file's name"

_POLICY_TITLE = re.compile(r"\s*# (\w{1,40}) agent policy", re.IGNORECASE)
_FILE_NAME = re.compile(r"(?:tool-calling|act|react|few-shot)-(.+)-[\d.]+_range_.*")


class _Trial(Loose):
    task_id: str
    reward: float | None
    traj: Messages
    info: Object = Field(default_factory=dict)
    trial: int = 0


def recognises(source: Source) -> bool:
    return source.first.keys() >= {"task_id", "reward", "traj"}


def _domain(trial: _Trial) -> str | None:
    """The trial's domain, which only its system prompt names. Each domain counts its tasks from 0."""
    title = _POLICY_TITLE.match(text_of(trial.traj[0].get("content"))) if trial.traj else None
    return title[1].lower() if title else None


def _first_domain(source: Source) -> str | None:
    trials = (validated(_Trial, record, place) for place, record in source.records())
    return next((_domain(trial) for trial in trials if trial.traj), None)


def read(source: Source) -> Iterator[Entry]:
    serial = Serial()
    named = _FILE_NAME.fullmatch(source.path.stem)
    domain = _first_domain(source)
    for place, record in source.records():
        trial = validated(_Trial, record, place)
        hide_keys(source, record)
        domain = _domain(trial) or domain  # A trial that broke has no transcript.
        task = f"{domain or 'task'}-{trial.task_id}"
        error = as_text(trial.info.get("error"))
        expected = {name: dig(trial.info, "task", name) for name in ("actions", "outputs")}
        parts = dig(trial.info, "reward_info", "info")
        yield entry(
            source,
            place,
            {
                "id": task,
                "prompt": as_text(dig(trial.info, "task", "instruction")),
                "answer": as_text(expected) if any(expected.values()) else None,
                "types": domain and [domain],
            },
            id=f"{task}-{serial.next(record)}",
            policy=named and named[1],
            reward=None if error else trial.reward,
            terms=numbers_in(parts) if isinstance(parts, dict) else None,
            error=error,
            # The environment grades a conversation when it ends, and not when the agent runs out of turns.
            truncated=trial.info.get("reward_info", "not logged") is None,
            messages=trial.traj,
            prompt_messages=prompt_length(trial.traj),
            details=scalars_in({"trial": trial.trial, "user_cost": trial.info.get("user_cost")}),
        )
