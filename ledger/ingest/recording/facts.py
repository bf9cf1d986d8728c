"""Validates facts in the forms that users have them: objects, dicts and frames."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import pyarrow as pa

from ....schemas.errors import BadInput
from ....schemas.facts import Fact, Rollout, Rubric, Task, Verdict
from ....schemas.validation import validated
from .by_column import verdicts_by_column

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
        facts = list(_objects(given, kind))
        self.objects += [fact for fact in facts if not isinstance(fact, Verdict)]
        verdicts = [fact for fact in facts if isinstance(fact, Verdict)]
        if verdicts:
            self.verdicts.append(verdicts)


def judged_rollouts(verdicts: Verdicts) -> list[str]:
    """The ids of the rollouts that these verdicts are on, each once."""
    if isinstance(verdicts, list):
        return list(dict.fromkeys(map(attrgetter("rollout"), verdicts)))
    return verdicts["rollout"].unique().to_pylist()


def _objects(given: Any, kind: type[Fact]) -> Iterator[Fact]:
    if isinstance(given, Fact | Mapping):
        given = [given]
    rows = given.iter_rows(named=True) if hasattr(given, "iter_rows") else given  # pyright: ignore[reportAttributeAccessIssue]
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
