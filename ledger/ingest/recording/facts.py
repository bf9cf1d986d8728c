"""Takes facts in the forms that users have them: objects, dicts and frames."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import pyarrow as pa

from ....schemas.errors import BadInput
from ....schemas.facts import Fact, Rollout, Rubric, Task, Verdict
from ....schemas.validation import validated
from ...log.blocks import to_table
from .by_column import verdicts_by_column


@dataclass
class Facts:
    """Validated, and each type in the order given. Verdicts are so many that they may never have been objects."""

    tasks: list[Task] = field(default_factory=list)
    rubrics: list[Rubric] = field(default_factory=list)
    rollouts: list[Rollout] = field(default_factory=list)
    verdicts: list[list[Verdict] | pa.Table] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.tasks) + len(self.rubrics) + len(self.rollouts) + sum(map(len, self.verdicts))

    def extend(self, more: "Facts") -> None:
        self.tasks += more.tasks
        self.rubrics += more.rubrics
        self.rollouts += more.rollouts
        for verdicts in more.verdicts:
            self._add_verdicts(verdicts)

    def take(self, given: Any, kind: type[Fact]) -> None:
        """`kind` is what a dict or a frame's row is taken for."""
        if isinstance(given, list | tuple) and set(map(type, given)) == {Verdict}:
            return self._add_verdicts(list(given))
        if kind in (Rollout, Verdict) and (table := verdicts_by_column(given)) is not None:
            return self._add_verdicts(table)
        for fact in _objects(given, kind):
            if isinstance(fact, Rollout):
                self.rollouts.append(fact)
            elif isinstance(fact, Verdict):
                self._add_verdicts([fact])
            elif isinstance(fact, Task):
                self.tasks.append(fact)
            else:
                self.rubrics.append(fact)

    def judged_rollouts(self) -> Iterator[str]:
        for some in self.verdicts:
            if isinstance(some, list):
                yield from dict.fromkeys(map(attrgetter("rollout"), some))
            else:
                yield from some["rollout"].unique().to_pylist()

    def verdict_table(self) -> pa.Table | None:
        tables = [some if isinstance(some, pa.Table) else to_table(Verdict, some) for some in self.verdicts]
        return pa.concat_tables(tables).combine_chunks() if tables else None

    def _add_verdicts(self, verdicts: list[Verdict] | pa.Table) -> None:
        if isinstance(verdicts, list) and self.verdicts and isinstance(self.verdicts[-1], list):
            self.verdicts[-1] += verdicts
        else:
            self.verdicts.append(verdicts)


def _objects(given: Any, kind: type[Fact]) -> Iterator[Fact]:
    if isinstance(given, Fact):
        yield given
        return
    rows = (
        given.iter_rows(named=True) if hasattr(given, "iter_rows") else [given] if isinstance(given, Mapping) else given
    )
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise BadInput(f"record() takes lists or Polars frames of rollouts and verdicts, not a {type(given).__name__}.")
    for index, row in enumerate(rows):
        if isinstance(row, Mapping):
            own = Verdict if kind is Rollout and "outcome" in row else kind  # Verdicts alone may come first.
            values = {name: value for name, value in row.items() if value is not None}
            yield validated(own, values, f"{own.__name__} {index}")
        elif isinstance(row, Fact):
            yield row
        else:
            raise BadInput(f"record() takes a Rollout, Verdict, Task or Rubric, not a {type(row).__name__}.")
