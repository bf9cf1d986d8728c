"""A run's rollouts and verdicts as Polars lazy frames, which read the ledger when they are collected."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from ...schemas.columns import Column, columns_of
from ...schemas.event import Event
from ...schemas.facts import Rollout, Verdict
from ..log.blocks import arrow_type
from ..log.reading import with_bulk_fields
from ..projections.views import live
from .scope import Scope

OpenScope = Callable[[], AbstractContextManager[Scope]]


def scan_rollouts(open_scope: OpenScope) -> pl.LazyFrame:
    return _scan(open_scope, Rollout, lambda scope: live("rollouts", scope.in_split))


def scan_verdicts(open_scope: OpenScope) -> pl.LazyFrame:
    return _scan(open_scope, Verdict, lambda scope: scope.verdicts(scope.in_split))


def _scan(open_scope: OpenScope, event_type: type[Event], source: Callable[[Scope], str]) -> pl.LazyFrame:
    """A frame of the events that `source` gives as SQL. Polars says which columns and rows it needs."""
    columns = {one.name: one for one in columns_of(event_type, bulk=True) if not one.holds_tokens}
    small = {name for name, column in columns.items() if not column.bulk}
    schema = pl.DataFrame(pa.schema((name, arrow_type(one)) for name, one in columns.items()).empty_table()).schema
    with open_scope():  # A wrong run or step is an error now, and not from inside Polars.
        pass

    def read(
        names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        shown = names or (list(columns) if names is None else ["step"])
        tested = predicate.meta.root_names() if predicate is not None else []
        needed = [columns[name] for name in dict.fromkeys([*shown, *tested])]
        with open_scope() as scope:
            batches = _small_columns(scope, source(scope), needed, limit)
        frames = map(pl.DataFrame, batches)
        if predicate is not None and small.issuperset(tested):  # So that only the matches' transcripts are read.
            frames = (frame.filter(predicate) for frame in frames)
        for frame in _with_bulk(scope, event_type, frames, [column.name for column in needed if column.bulk]):
            yield (frame if predicate is None else frame.filter(predicate)).select(shown)

    return register_io_source(read, schema=schema)


def _small_columns(scope: Scope, source: str, needed: list[Column], limit: int | None) -> pa.RecordBatchReader:
    names = ", ".join(["commit", "row", *(f'"{column.name}"' for column in needed if not column.bulk)])
    query = f"SELECT {names} FROM {source} ORDER BY commit, row LIMIT $limit"
    return scope.database.batches(query, {"run": scope.name, "split": scope.split, "limit": limit})


def _with_bulk(
    scope: Scope, event_type: type[Event], frames: Iterable[pl.DataFrame], names: list[str]
) -> Iterable[pl.DataFrame]:
    if not names:
        return frames
    log = scope.database.log
    return (pl.DataFrame(one) for frame in frames for one in with_bulk_fields(log, event_type, frame.to_arrow(), names))
