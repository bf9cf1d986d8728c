"""Tasks as users write them: a line of a task file, or a dict."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .errors import BadInput, suggest
from .facts import Task
from .pair import Pair
from .validation import validated
from .values import to_json

_ALIASES = {"question": "prompt", "type": "types", "task_type": "types"}
_FIELDS = ("id", "prompt", "messages", "answer", "types", "rubrics", "data")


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
        task, rubrics = (row, []) if isinstance(row, Task) else _from_row(row, where)
        pairs = [_own_pair(task.id, number, rubric, where) for number, rubric in enumerate(rubrics, 1)]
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


def _from_row(row: Any, where: str) -> tuple[Task, list[Any]]:
    if not isinstance(row, Mapping):
        raise BadInput(f"{where}: a task is an object with a 'prompt' (or 'question'), not a {type(row).__name__}.")
    fields: dict[str, Any] = {}
    extra: dict[str, Any] = {}
    for key, value in row.items():
        name = str(key).strip().casefold()
        name = _ALIASES.get(name, name)
        if name not in _FIELDS or name in fields or (name == "data" and not isinstance(value, Mapping)):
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
    rubrics = fields.pop("rubrics", [])
    task = validated(Task, fields | {"data": {**extra, **fields.get("data", {})}}, where)
    if not all("role" in message for message in task.messages or ()):
        raise BadInput(f"{where}: each of the task's messages needs a 'role'.")
    return task, rubrics if isinstance(rubrics, list) else [rubrics]


def _own_pair(task: str, number: int, rubric: Any, where: str) -> Pair:
    values = dict(rubric) if isinstance(rubric, Mapping) else {"criterion": rubric}
    return validated(Pair, values | {"id": values.get("id", str(number)), "task": task}, f"{where}, rubric {number}")
