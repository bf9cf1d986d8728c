"""Tasks as users write them: a line of a task file, or a dict."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .errors import BadInput, suggest
from .facts import Task
from .pair import ARGUMENT_KEYS, Pair, expected_call, read_call
from .validation import validated
from .values import to_json

_ALIASES = {"question": "prompt", "type": "types", "task_type": "types", "env": "environment"}
_FIELDS = ("id", "prompt", "messages", "answer", "types", "rubrics", "expected_tools", "environment", "data")
_ONLY_AS = {"data": Mapping, "environment": str}  # Anything else under these names is the task's data.
_DECIDING = ("criterion", "description", "weight", "points")
_OF_A_CALL = {"function", *ARGUMENT_KEYS}
_IN_METADATA = ("rubrics", "expected_tools", "task_type")


@dataclass
class TaskSet:
    """Tasks by id, and the rubrics that came with them."""

    tasks: dict[str, Task] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    _pairs_by_task: dict[str, list[Pair]] = field(default_factory=dict)

    @property
    def pairs(self) -> list[Pair]:
        return [pair for own in self._pairs_by_task.values() for pair in own]

    def add(self, row: Any, where: str) -> None:
        task, pairs = (row, []) if isinstance(row, Task) else _from_row(row, where)
        if task.id not in self.tasks:
            self.tasks[task.id], self.places[task.id] = task, where
            self._pairs_by_task[task.id] = pairs
        elif self.tasks[task.id] != task or pairs != self._pairs_by_task[task.id]:
            raise BadInput(f"{where}: the id {task.id!r} belongs to a different task, at {self.places[task.id]}.")


def task_set(rows: "Iterable[Task | Mapping[str, Any] | str] | TaskSet", name: str) -> TaskSet:
    if isinstance(rows, TaskSet):
        return rows
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise BadInput(f"{name} should be a list of tasks. To read a file, use rubricdb.importers.read_tasks.")
    tasks = TaskSet()
    for index, row in enumerate(rows):
        tasks.add({"prompt": row} if isinstance(row, str) else row, f"{name}[{index}]")
    return tasks


def _name_of(key: Any) -> str:
    name = str(key).strip().casefold()
    return _ALIASES.get(name, name)


def _parsed(value: Any) -> Any:
    """Tables that went through Parquet or a spreadsheet hold their lists and objects as JSON text."""
    with suppress(ValueError, RecursionError):
        return json.loads(value) if isinstance(value, str) and value.lstrip()[:1] in "[{" else value
    return value


def _is_empty(key: Any, value: Any) -> bool:
    return value is None or (isinstance(value, str | list) and not value and _name_of(key) != "answer")


def _flattened(row: Mapping[str, Any]) -> dict[str, Any]:
    """ECR-Bench's rows have a `query`, and the rest under `metadata`. A row's own fields come first."""
    row = {key: _parsed(value) if _name_of(key) == "metadata" else value for key, value in row.items()}
    names, flat = {_name_of(key) for key, value in row.items() if not _is_empty(key, value)}, {}
    for key, value in row.items():
        if _name_of(key) in _FIELDS and _is_empty(key, value):
            continue
        if _name_of(key) == "query" and not names & {"prompt", "messages"}:
            key = "prompt"
        elif _name_of(key) == "metadata" and isinstance(value, Mapping):
            lifted = [name for name in value if str(name).strip().casefold() in _IN_METADATA]
            flat |= {name: value[name] for name in lifted if _name_of(name) not in names}
            value = {name: item for name, item in value.items() if name not in lifted or _name_of(name) in names}
        flat[key] = value
    return flat


def _listed(value: Any) -> list[Any]:
    return parsed if isinstance(parsed := _parsed(value), list) else [parsed]


def _from_row(row: Any, where: str) -> tuple[Task, list[Pair]]:
    if not isinstance(row, Mapping):
        raise BadInput(f"{where}: a task is an object with a 'prompt' (or 'question'), not a {type(row).__name__}.")
    fields: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for key, value in _flattened(row).items():
        name = _name_of(key)
        if name not in _FIELDS or name in fields or not isinstance(value, _ONLY_AS.get(name, object)):
            extra[key] = value
        elif value is not None and value != "":
            fields[name] = value
    if isinstance(fields.get("prompt"), list):
        fields["messages"] = fields.pop("prompt")
    if not str(fields.get("prompt", "")).strip() and not fields.get("messages"):
        near = next((key for key in extra if suggest(str(key), ["prompt", "question"])), None)
        hint = f" Is {near!r} meant to be it?" if near else ""
        raise BadInput(f"{where}: the task has no 'prompt' (or 'question').{hint}")
    if isinstance(fields.get("answer"), bool | list | dict):
        fields["answer"] = to_json(fields["answer"])
    if isinstance(fields.get("types"), str):
        fields["types"] = [fields["types"]]
    rubrics, calls = _listed(fields.pop("rubrics", [])), _listed(fields.pop("expected_tools", []))
    task = validated(Task, fields | {"data": {**extra, **fields.get("data", {})}}, where)
    if not all("role" in message for message in task.messages or ()):
        raise BadInput(f"{where}: each of the task's messages needs a 'role'.")
    pairs = [_own_pair(task.id, number, rubric, where) for number, rubric in enumerate(rubrics, 1)]
    for number, given in enumerate(calls, 1):
        unread = isinstance(given, Mapping) and any(
            isinstance(given[key], Mapping) for key in given.keys() - _OF_A_CALL
        )
        if unread or (call := read_call(given)) is None:
            raise BadInput(f"{where}, expected tool {number}: it should have a 'name', and an object of 'arguments'.")
        pairs.append(expected_call(task.id, number, *call))
    return task, pairs


def _own_pair(task: str, number: int, rubric: Any, where: str) -> Pair:
    given = dict(rubric) if isinstance(rubric, Mapping) else {"criterion": rubric}
    # Data sets tag their rubrics in many ways. Only what looks like a misspelling of what counts is refused.
    values = {
        name: value for name, value in given.items() if name in Pair.model_fields or suggest(str(name), _DECIDING)
    }
    return validated(Pair, values | {"id": values.get("id", str(number)), "task": task}, f"{where}, rubric {number}")
