"""Sets of tasks, from the rows of a task file, a list of dicts, a Polars frame or a `datasets.Dataset`."""

import logging
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .errors import BadInput, suggest
from .facts import Task
from .pair import Pair
from .storable import storable, without_nulls
from .task_fields import Found, is_blank, plain_name, suspects_in, value_at
from .task_long_form import PlacedRow, one_row_per_task
from .task_row import TASK_FIELDS, TaskRow, read_row
from .task_rubrics import RUBRIC_FIELDS, find_rubrics, own_pair
from .values import is_mapping

logger = logging.getLogger("rubricdb")

_FIELD_OF = {"question": "prompt", "rubric": "rubrics", "type": "types", "env": "environment"}
_LOOKS_LIKE = {"rubrics": "criteria", "answer": "an answer", "weight": "a rubric's weight", "criterion": "a criterion"}
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MOST_WARNINGS = 10
_LONG_FORM_HINT = " If each row holds one rubric, map its column: criterion=COLUMN."


class DatasetTask(Task):
    """A task whose `data` is the rest of a dataset's row, and so may hold its rubrics."""

    def own_pairs(self, where: str) -> list[Pair]:
        rubrics = find_rubrics(self.data, {}).items
        return [own_pair(self.id, number, rubric, {}, where)[0] for number, rubric in enumerate(rubrics, 1)]


@dataclass
class TaskSet:
    """Tasks by id, and the rubrics that came with them.

    `unread` lists the fields that only went into the tasks' `data`, or were passed over in a rubric. `suspects` has
    those of them that look like "rubrics", an "answer", or a rubric's "weight" or "criterion".
    """

    tasks: dict[str, Task] = field(default_factory=dict[str, Task])
    places: dict[str, str] = field(default_factory=dict[str, str])
    _pairs_by_task: dict[str, list[Pair]] = field(default_factory=dict[str, list[Pair]])
    unread: list[str] = field(default_factory=list[str])
    suspects: dict[str, str] = field(default_factory=dict[str, str])
    # By the id that a field such as `task_id` gave.
    _content_ids: dict[str, str] = field(default_factory=dict[str, str])

    @property
    def pairs(self) -> list[Pair]:
        return [pair for own in self._pairs_by_task.values() for pair in own]

    def add(self, row: Any, where: str) -> None:
        if isinstance(row, DatasetTask):
            self.put(Task(**dict(row)), row.own_pairs(where), where)
        elif isinstance(row, Task):
            self.put(row, [], where)
        else:
            read = read_row(row, where, {})
            self.put(read.task, read.pairs, where)

    def put(self, task: Task, pairs: list[Pair], where: str) -> None:
        if task.id not in self.tasks:
            self.tasks[task.id] = task
            self.places[task.id] = where
            self._pairs_by_task[task.id] = pairs
        elif self.tasks[task.id] != task or pairs != self._pairs_by_task[task.id]:
            hint = _LONG_FORM_HINT if self.tasks[task.id].prompt == task.prompt else ""
            raise BadInput(f"{where}: the id {task.id!r} belongs to a different task, at {self.places[task.id]}.{hint}")

    def with_source_ids(self, source_ids: Mapping[str, str]) -> "TaskSet":
        """The same tasks, under the ids that a field such as `task_id` gives in place of those from their content."""
        content_ids = {source: content for content, source in source_ids.items()}
        return replace(self._renamed(source_ids), _content_ids=content_ids)

    def named_as_in(self, ids: Container[str | None]) -> "TaskSet":
        """The tasks under the ids that a run already has. Older releases did not read `task_id`, and made ids from
        content.
        """
        is_named_by_content = any(id_ in ids for id_ in self._content_ids.values())
        return self._renamed(self._content_ids) if is_named_by_content else self

    def _renamed(self, new_ids: Mapping[str, str]) -> "TaskSet":
        result = replace(self, tasks={}, places={}, _pairs_by_task={}, _content_ids={})
        for old, task in self.tasks.items():
            new = new_ids.get(old, old)
            pairs = [pair.model_copy(update={"task": new}) for pair in self._pairs_by_task[old]]
            result.put(task.model_copy(update={"id": new}), pairs, self.places[old])
        return result

    def apart_from(self, training: "TaskSet") -> "TaskSet":
        """These as held-out tasks. Two files may each count their `task_id` from 1: then these go by their content."""
        if all(training.tasks.get(id_, self.tasks[id_]) == self.tasks[id_] for id_ in self._content_ids):
            return self
        logger.warning("Held-out tasks have the ids of other training tasks, so they get ids from their content.")
        return self._renamed(self._content_ids)


def checked_map(columns: Mapping[str, object]) -> dict[str, str]:
    """A map from fields to dotted paths, with each field under its own name."""
    known = [*TASK_FIELDS, *RUBRIC_FIELDS]
    checked: dict[str, str] = {}
    for given, path in columns.items():
        name = _FIELD_OF.get(plain_name(given), plain_name(given))
        if name not in known:
            hint = f"{suggest(name, known)} The fields are: {', '.join(known)}."
            raise BadInput(f"A map takes FIELD=COLUMN, and a task has no field {given!r}.{hint}")
        if not isinstance(path, str) or not path.strip():
            raise BadInput(f"The map should give {given!r} the name of a column, and not {path!r:.60}.")
        if checked.setdefault(name, path) != path:
            raise BadInput(f"The map gives {name!r} two columns: {checked[name]!r} and {path!r}.")
    return checked


class TaskReader:
    """Gathers rows into a `TaskSet`, and says at the end what it left unread. `name` is the file's, for messages."""

    def __init__(self, name: str, columns: Mapping[str, str] | None = None) -> None:
        self.columns = checked_map(columns or {})
        self._name = name
        self._tasks = TaskSet()
        self._never_found = set(self.columns)
        self._unprompted = 0
        self._partly_weighted: list[str] = []
        self._unread: dict[str, None] = {}
        self._source_ids: dict[str, Found] = {}
        self._rows_by_id: Counter[str] = Counter()
        self._repeats: list[tuple[str, bool]] = []  # Each one's place, and whether it was kept.

    def read(self, rows: Iterable[PlacedRow], *, is_text: bool = False) -> None:
        """Adds these rows. `is_text` says that they are a spreadsheet's."""
        for where, row in one_row_per_task(rows, self.columns, is_text=is_text):
            self._add(row, where, is_text=is_text)

    def _add(self, row: Any, where: str, *, is_text: bool) -> None:
        if isinstance(row, Task):
            self._tasks.add(row, where)
            return
        read = read_row(row, where, self.columns, is_text=is_text)
        self._rows_by_id[read.task.id] += 1
        times = self._rows_by_id[read.task.id]
        if times > 1:
            self._tasks.put(read.task, read.pairs, where)  # Refuses another task under the same id.
            self._repeats.append((where, read.is_request))
            if read.is_request:
                read = read.as_repeat(times)
        self._tasks.put(read.task, read.pairs, where)
        if read.source_id is not None:
            self._source_ids[read.task.id] = read.source_id
        self._note_unread(read)
        if len({"weight" in pair.model_fields_set for pair in read.pairs if pair.call is None}) > 1:
            self._partly_weighted.append(where)
        self._unprompted += not read.task.prompt and not read.task.messages
        for name in list(self._never_found):
            if not is_blank(value_at(read.rubrics if name in RUBRIC_FIELDS else row, self.columns[name])):
                self._never_found.remove(name)

    def finish(self, *, may_lack_columns: bool = False) -> TaskSet:
        """Warns of what was left unread, and returns the tasks. A held-out file may lack columns of the shared map."""
        for name in sorted(self._never_found) if self._tasks.tasks else ():
            if not may_lack_columns:
                raise BadInput(self._no_such_column(name))
            logger.warning("%s", self._no_such_column(name))
        tasks = self._with_source_ids()
        tasks.unread = list(self._unread)
        self._warn(tasks)
        return tasks

    def _warn(self, tasks: TaskSet) -> None:
        if self._repeats:
            place, is_kept = self._repeats[0]
            fate = "is a task of its own, as in NeMo Gym" if is_kept else "counts once"
            logger.warning("%s: a row that repeats an earlier one %s (%d in all).", place, fate, len(self._repeats))
        for path, kind in list(tasks.suspects.items())[:_MOST_WARNINGS]:
            column = path.rpartition(".")[2] if kind in RUBRIC_FIELDS else path
            advice = f"To use it, map it: {kind}={column}."
            if kind == "weight" and column == path:
                advice = _LONG_FORM_HINT.strip()
            logger.warning("%s: %r looks like %s, and is not used. %s", self._name, path, _LOOKS_LIKE[kind], advice)
        if self._partly_weighted:
            message = "%s: some of the task's rubrics have no weight, and get 1 (%d such tasks in all)."
            logger.warning(message, self._partly_weighted[0], len(self._partly_weighted))
        if self._unprompted:
            needs = (
                "Their user speaks first: that takes env.user, or an environment that plays the user from `task.data`."
            )
            logger.warning("%s: %d of the tasks have no prompt. %s", self._name, self._unprompted, needs)

    def _note_unread(self, read: TaskRow) -> None:
        suspects = self._tasks.suspects
        is_unweighted = all(pair.weight == 1 for pair in read.pairs)
        for found in read.unread:
            self._unread[found.path] = None
            suspects.update(suspects_in(found, [read.rubrics, read.task.answer]))
            if read.pairs and is_unweighted and plain_name(found.path) in ("weights", *RUBRIC_FIELDS["weight"]):
                suspects[found.path] = "weight"
        for found in read.unread_in_rubrics:
            self._unread[found.path] = None
            is_a_name = plain_name(found.path).endswith(("id", "index", "number"))
            if is_unweighted and _NUMBER.fullmatch(str(found.value)) and not is_a_name:
                suspects[found.path] = "weight"
            elif plain_name(found.path).endswith((".description", ".explanation")):
                suspects[found.path] = "criterion"

    def _no_such_column(self, name: str) -> str:
        path = self.columns[name]
        owner = "rubric" if name in RUBRIC_FIELDS else "row"
        others = f" The unread fields are: {', '.join(self._unread):.300}." if self._unread else ""
        hint = suggest(path, self._unread) or others
        if owner == "rubric" and path in self._unread:
            hint = " That is a field of the row, and this path starts inside a rubric."
        return f"{self._name}: the map takes {name} from {path!r}, and no {owner} has a value there.{hint}"

    def _with_source_ids(self) -> TaskSet:
        new_ids = {old: found.value for old, found in self._source_ids.items()}
        paths = {found.path for found in self._source_ids.values()}
        all_ids = {new_ids.get(id_, id_) for id_ in self._tasks.tasks}
        if len(all_ids) < len(self._tasks.tasks):
            logger.warning("%s: tasks share a %r, so they get ids from their content.", self._name, min(paths))
            return self._tasks
        self._unread = {path: None for path in self._unread if plain_name(path) not in paths}
        return self._tasks.with_source_ids(new_ids) if new_ids else self._tasks


def _without_null_arguments(value: Any) -> Any:
    """Removes the null arguments that a dataset gives expected calls. Other nulls stay, since a made-up id rests on
    them.
    """
    if not is_mapping(value):
        return value
    return {
        key: without_nulls(item) if plain_name(key) == "expected_tools" else _without_null_arguments(item)
        for key, item in value.items()
    }


def _rows_of(tasks: Any) -> Iterable[Any]:
    if hasattr(tasks, "collect_schema"):  # Polars, which a trainer does not import.
        frame = tasks.lazy().collect()
        return (without_nulls(storable(row)) for row in frame.iter_rows(named=True))
    if hasattr(tasks, "features"):  # A `datasets.Dataset`, which may hold dates, images or arrays.
        return (_without_null_arguments(storable(row)) for row in tasks)
    return tasks


def _is_list_of_rows(rows: object) -> bool:
    """False for one row, and for a pandas frame, which would give its columns' names."""
    return not hasattr(rows, "columns") and not isinstance(rows, str | Mapping) and isinstance(rows, Iterable)


def task_set(rows: Any, name: str, columns: Mapping[str, str] | None = None) -> TaskSet:
    """Reads `Task`s, dicts or prompts, a Polars frame or a `datasets.Dataset`. `name` stands for them in messages."""
    if isinstance(rows, TaskSet):
        return rows
    rows = _rows_of(rows)
    if not _is_list_of_rows(rows):
        raise BadInput(
            f"{name} should be a list of tasks, a Polars frame or one split of a dataset, and not a "
            f"{type(rows).__name__}. To read a file, use rubricdb.importers.read_tasks."
        )
    reader = TaskReader(name, columns)
    reader.read(
        (f"{name}[{index}]", {"prompt": row} if isinstance(row, str) else row) for index, row in enumerate(rows)
    )
    return reader.finish()
