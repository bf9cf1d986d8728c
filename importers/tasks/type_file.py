from pathlib import Path

from ...schemas.calls import TaskType
from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ..files.text import read_toml


def read_task_types(path: Path) -> list[TaskType]:
    """A TOML file of `[[types]]` tables, for the typer to choose from."""
    content = read_toml(path)
    tables = content.get("types")
    if content.keys() != {"types"} or not isinstance(tables, list) or not tables:
        raise BadInput(f"{path} should hold task types and nothing else. Start each with a line [[types]].")
    types: dict[str, TaskType] = {}
    for number, table in enumerate(tables, 1):
        kind = validated(TaskType, table, f"{path}, type {number}")
        if types.setdefault(kind.id.casefold(), kind) is not kind:
            raise BadInput(f"{path}, type {number}: the id {kind.id!r} is used twice.")
    return list(types.values())
