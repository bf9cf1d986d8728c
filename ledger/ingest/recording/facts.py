"""Validates facts in the forms that users have them: objects, dicts and frames."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import repeat
from operator import attrgetter
from types import GenericAlias, NoneType
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from ....schemas.columns import Column, columns_of
from ....schemas.errors import BadInput
from ....schemas.facts import Fact, Rollout, Rubric, Task, Verdict
from ....schemas.validation import validated
from ...log.blocks import arrow_type

_WORTH_IT_AT_ROWS = 64
_PLAIN_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), NoneType: pa.null()}
_IS_PLAIN = (
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary),
    *(pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null),
)
Verdicts = list[Verdict] | pa.Table  # They are so many that they may never have been objects.


@dataclass
class Facts:
    """The validated facts of one call of `record`, each type in the order given."""

    objects: list[Task | Rubric | Rollout] = field(default_factory=list)
    verdicts: list[Verdicts] = field(default_factory=list)

    def take(self, given: Any, kind: type[Fact]) -> None:
        """Validates and adds what was given. `kind` is what a dict or a frame's row is taken for."""
        if isinstance(given, list | tuple) and set(map(type, given)) == {Verdict}:
            self.verdicts.append(list(given))
            return
        table = verdicts_by_column(given) if kind in (Rollout, Verdict) else None
        if table is not None:
            self.verdicts.append(table)
            return
        facts: list[Any] = list(_objects(given, kind))
        self.objects += [fact for fact in facts if fact.tag != Verdict.tag]
        verdicts = [fact for fact in facts if fact.tag == Verdict.tag]
        if verdicts:
            self.verdicts.append(verdicts)


def judged_rollouts(verdicts: Verdicts) -> list[str]:
    """The ids of the rollouts that these verdicts are on, each once."""
    if isinstance(verdicts, list):
        return list(dict.fromkeys(map(attrgetter("rollout"), verdicts)))
    return verdicts["rollout"].unique().to_pylist()


def _objects(given: Any, kind: type[Fact]) -> Iterator[Fact]:
    rows = given.iter_rows(named=True) if hasattr(given, "iter_rows") else given
    if isinstance(rows, Fact | Mapping):
        rows = [rows]
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise BadInput(f"record() takes lists or Polars frames of rollouts and verdicts, not a {type(given).__name__}.")
    for index, row in enumerate(rows):
        if isinstance(row, Mapping):
            own_kind = Verdict if kind is Rollout and "outcome" in row else kind  # Verdicts alone may come first.
            values = {name: value for name, value in row.items() if value is not None}
            yield validated(own_kind, values, f"{own_kind.__name__} {index}")
        elif isinstance(row, Fact):
            yield row
        else:
            raise BadInput(f"record() takes a Rollout, Verdict, Task or Rubric, not a {type(row).__name__}.")


class _Unusual(Exception):
    """Raised for input that is left to validation row by row, which says what is wrong and where."""

    pass


def verdicts_by_column(given: Any) -> pa.Table | None:
    """Validates verdicts a column at a time, or returns None if that must be done row by row.

    Pydantic sees each distinct value once, and no object is made.
    """
    is_frame = hasattr(given, "iter_rows") and hasattr(given, "get_column")
    if not (is_frame or isinstance(given, list)) or len(given) < _WORTH_IT_AT_ROWS:
        return None
    try:
        arrays = _of_frame(given) if is_frame else _of_dicts(given)
        columns = columns_of(Verdict, bulk=True)
        return pa.table({column.name: _valid(column, arrays.get(column.name), len(given)) for column in columns})
    except (_Unusual, ValidationError, UnicodeEncodeError, OverflowError, pa.ArrowException):
        return None


def _require_fields(names: Collection[str]) -> None:
    # Whether a verdict names its branch is told from the fields that its object was given.
    if "outcome" not in names or "branch" in names or not set(names) <= Verdict.model_fields.keys():
        raise _Unusual


def _of_frame(frame: Any) -> Mapping[str, pa.Array]:
    _require_fields(frame.columns)
    if any(dtype.is_object() for dtype in frame.dtypes):
        raise _Unusual
    return {name: frame.get_column(name).to_arrow() for name in frame.columns}


def _of_dicts(rows: list[Any]) -> Mapping[str, pa.Array]:
    if set(map(type, rows)) != {dict}:
        raise _Unusual
    names = set().union(*rows)
    _require_fields(names)
    return {name: _of_one_type(list(map(dict.get, rows, repeat(name)))) for name in names}


def _of_one_type(values: list[Any]) -> pa.Array:
    """Values of one type as an array. Arrow would make a float of the 1 in `[1, 2.5]`, which is another id."""
    kind, *others = set(map(type, values)) - {NoneType} or {NoneType}
    if others or kind not in _PLAIN_TYPES:
        raise _Unusual
    return pa.array(values, _PLAIN_TYPES[kind])


@cache
def _validator(name: str) -> TypeAdapter[list[Any]]:
    annotation: Any = GenericAlias(list, Verdict.model_fields[name].rebuild_annotation())
    return TypeAdapter(annotation, config=Verdict.model_config)


def _valid(column: Column, given: pa.Array | None, rows: int) -> pa.Array:
    """Validates one column. A null is a value that is left out."""
    field = Verdict.model_fields[column.name]
    stored = arrow_type(column)
    if field.is_required() and (given is None or given.null_count):
        raise _Unusual
    if given is None or given.null_count == rows:
        return pa.nulls(rows, stored) if field.default is None else pa.repeat(pa.scalar(field.default, stored), rows)
    if not any(is_plain(given.type) for is_plain in _IS_PLAIN):
        raise _Unusual
    coded = given.dictionary_encode()
    values = pa.array(_validator(column.name).validate_python(coded.dictionary.to_pylist()), stored).take(coded.indices)
    return values.fill_null(field.default) if values.null_count and field.default is not None else values
