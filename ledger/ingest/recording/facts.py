"""Validates facts in the forms that users have them: objects, dicts and frames."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import pyarrow as pa

from ....schemas.errors import BadInput
from ....schemas.facts import Fact, Rollout, Rubric, Task, Verdict
from ....schemas.tokens import TOKEN_FIELDS
from ....schemas.validation import validated
from .by_column import is_frame, rollouts_by_column, verdicts_by_column

Verdicts = list[Verdict] | pa.Table  # They are so many that they may never have been objects.


@dataclass
class Facts:
    """The validated facts of one call of `record`, each type in the order given."""

    objects: list[Task | Rubric | Rollout] = field(default_factory=list)
    rollout_table: pa.Table | None = None  # A frame's rollouts, which have never been objects.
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
        table = rollouts_by_column(given) if kind is Rollout else None
        if table is not None:
            self.rollout_table = table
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


def _rows_of(frame: Any) -> Iterator[dict[str, Any]]:
    """A frame's rows, with its token columns as Arrow arrays and not as lists."""
    columns = (frame.get_column(name) for name in frame.columns if name in TOKEN_FIELDS)
    tokens = {one.name: one.to_arrow() for one in columns if hasattr(one.dtype, "inner")}
    others = frame.drop(list(tokens)) if len(tokens) < frame.width else frame
    for index, row in enumerate(others.iter_rows(named=True)):
        yield row | {name: column[index].values for name, column in tokens.items()}


def _objects(given: Any, kind: type[Fact]) -> Iterator[Fact]:
    rows = _rows_of(given) if is_frame(given) else given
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
