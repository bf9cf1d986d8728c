"""Tables in long form, which have a row for each rubric and repeat its task."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from .errors import BadInput
from .task_fields import is_blank, key_named, plain_name, value_at
from .task_row import TASK_FIELDS
from .task_rubrics import RUBRIC_FIELDS, find_rubrics
from .values import is_mapping, to_json

PlacedRow = tuple[str, Any]  # Where a row stands, for messages, and the row.

_NAMING_A_TASK = {
    "id": ("id", "task_id", "prompt_id", "uuid"),
    "prompt": ("prompt", "question", "query", "messages"),
}


def _has_a_criterion(row: Any, columns: Mapping[str, str], *, is_text: bool) -> bool:
    """Whether the row holds one rubric. Outside a spreadsheet, an unmapped `criterion` is the task's data."""
    column = columns.get("criterion", "criterion" if is_text else None)
    if column is None or "rubrics" in columns or not is_mapping(row):
        return False
    key = key_named(row, column)
    if key is None or not isinstance(row[key], str):
        return False
    return not find_rubrics({name: value for name, value in row.items() if name != key}, columns).items


def _task_key(cells: Mapping[str, Any], columns: Mapping[str, str]) -> str | None:
    """What a task's rows have in common: its id, or else its prompt."""
    for name, defaults in _NAMING_A_TASK.items():
        mapped = [columns[one] for one in (name, *defaults) if one in columns]
        for path in mapped or defaults:
            value = value_at(cells, path)
            if not is_blank(value):
                return to_json([name, value])
    return None


def _by_task(rows: list[PlacedRow], columns: Mapping[str, str]) -> list[list[PlacedRow]]:
    """Each task's rows, without their blank cells."""
    tasks: dict[str | None, list[PlacedRow]] = {}
    task_key = None
    for place, row in rows:
        if not is_mapping(row):
            raise BadInput(f"{place}: a row is an object with a prompt and a criterion, not a {type(row).__name__}.")
        task_key = _task_key(row, columns) or task_key  # Merged cells name a task only in its first row.
        filled = {key: value for key, value in row.items() if not is_blank(value)}
        tasks.setdefault(task_key, []).append((place, filled))
    return list(tasks.values())


def _rubric_columns(tasks: list[list[PlacedRow]], columns: Mapping[str, str]) -> set[str]:
    """The plain names of the columns that hold a rubric's field, or that differ between the rows of a task."""
    own_names = {**RUBRIC_FIELDS, "criterion": ("criterion",)}  # Here a `question` is the prompt.
    found: set[str] = set()
    for field, names in own_names.items():
        found.update([plain_name(columns[field])] if field in columns else names)
    of_the_task = {*TASK_FIELDS, *chain(*_NAMING_A_TASK.values()), *map(plain_name, columns.values())} - found
    for rows in tasks:
        first_values: dict[str, Any] = {}
        for place, row in rows:
            differing = {plain_name(key) for key, value in row.items() if first_values.setdefault(key, value) != value}
            if differing & of_the_task:
                name = min(differing & of_the_task)
                raise BadInput(f"{place}: the {name!r} differs from that of the same task at {rows[0][0]}.")
            found |= differing
    return found


def _with_rubric_as_criterion(rows: list[PlacedRow], columns: Mapping[str, str]) -> list[PlacedRow]:
    """A sheet's `rubric` column is its criterion, if it holds plain text and there are weights or repeated tasks."""
    names = {plain_name(key) for _, row in rows for key in row}
    if "rubric" not in names or (names | columns.keys()) & {"criterion", "rubrics"}:
        return rows
    if any(str(value_at(row, "rubric")).lstrip().startswith(("[", "{")) for _, row in rows):
        return rows
    has_weights = "weight" in columns or not names.isdisjoint(RUBRIC_FIELDS["weight"])
    if not has_weights and len(_by_task(rows, columns)) == len(rows):
        return rows
    return [
        (place, {"criterion" if plain_name(key) == "rubric" else key: value for key, value in row.items()})
        for place, row in rows
    ]


def one_row_per_task(rows: Iterable[PlacedRow], columns: Mapping[str, str], *, is_text: bool) -> Iterator[PlacedRow]:
    """The rows of a table in long form, gathered by task. Any other table's rows come back as they are."""
    rows = _with_rubric_as_criterion(list(rows), columns) if is_text else list(rows)
    if not any(_has_a_criterion(row, columns, is_text=is_text) for _, row in rows):
        yield from rows
        return
    tasks = _by_task(rows, columns)
    rubric_columns = _rubric_columns(tasks, columns)
    for own_rows in tasks:
        task: dict[str, Any] = {}
        rubrics: list[dict[str, Any]] = []
        for _, row in own_rows:
            rubric = {key: value for key, value in row.items() if plain_name(key) in rubric_columns}
            task |= {key: value for key, value in row.items() if key not in rubric}
            if rubric:
                rubrics.append(rubric)
        first_place = own_rows[0][0]
        yield first_place, task | {"rubrics": rubrics}
