"""Which column of a table holds what."""

from collections.abc import Collection, Iterable, Mapping

from ...schemas.errors import BadInput, suggest
from .grid import column_name

OF_ROLLOUT = ("step", "task", "split", "reward", "policy", "prompt", "response")
OF_RUBRIC = ("criterion", "capability", "weight", "rubric_task", "rubric_tags")
_REQUIRED = ("rollout", "rubric", "outcome")
_OF_ANY_ROW = ("rollout", *OF_ROLLOUT, "task_type", "judge", "reason")
FIELDS = (*_OF_ANY_ROW, "rubric", "outcome", "rubric_version", "score", *OF_RUBRIC)


class Layout:
    """A table's layout. `columns` gives, for a field, the column that holds it. `ignore` names columns to leave out."""

    def __init__(self, columns: Mapping[str, str], ignore: Iterable[str], *, wide: bool) -> None:
        self.wide = wide
        self.ignored = {column_name(name) for name in ignore}
        self.mapped = {column_name(field): column_name(name) for field, name in columns.items()}
        fields = _OF_ANY_ROW if wide else FIELDS
        unknown = next((field for field in self.mapped if field not in fields), None)
        if unknown:
            turned = f" Write {self.mapped[unknown]}={unknown}." if self.mapped[unknown] in fields else ""
            hint = turned or suggest(unknown, fields) or f" The fields are: {', '.join(fields)}."
            table = "wide table" if wide else "table"
            raise BadInput(f"--map takes FIELD=COLUMN, and a {table} has no field {unknown!r}.{hint}")
        needed = _REQUIRED[: 1 if wide else None]
        taken = self.ignored | set(self.mapped.values())
        self.column_of = {field: field for field in fields if field in needed or field not in taken} | self.mapped
        self.required = list(dict.fromkeys([*(self.column_of[field] for field in needed), *self.mapped.values()]))

    @property
    def is_stated(self) -> bool:
        """Whether the user has said something that only a table can mean."""
        return bool(self.wide or self.mapped or self.ignored)

    def others(self, names: Collection[str]) -> list[str]:
        used = self.ignored | set(self.column_of.values())
        return [name for name in names if name not in used]
