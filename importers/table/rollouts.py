"""Gathers what the rows of a table say of each rollout, wherever in it they are. They must agree."""

import os
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ...ledger.ingest.importing.stage import Stage, digests
from ...ledger.log.blocks import with_columns
from ...ledger.log.compute import pc
from ...schemas.errors import BadInput
from ...schemas.values import stored_json
from .grid import BATCH_ROWS
from .layout import OF_ROLLOUT

_TEXTS = {"prompt": "user", "response": "assistant"}
_SPANS = [f"{name}_{part}" for name in _TEXTS for part in ("start", "size")]
_BATCH_BYTES = 8 * 2**20


def _without_repeats(rows: pa.Table, names: list[str]) -> pa.Table:
    """The rows that say something in these columns which the row above does not. A rollout's are mostly together."""
    is_new = pa.repeat(False, rows.num_rows - 1)
    for column in (rows[name] for name in names if rows[name].null_count < rows.num_rows):
        below = column[1:]
        differs = pc.coalesce(pc.not_equal(column[:-1], below), pc.is_valid(below))
        is_new = pc.or_(is_new, differs)
    kept = np.append(True, np.asarray(is_new))
    return rows if kept.all() else rows.filter(kept)


class TableRollouts:
    """Merges a table's rows into rollouts. Prompts and responses spill to the file `texts`, and SQL sees their
    hashes.
    """

    def __init__(self, stage: Stage, texts: IO[bytes]) -> None:
        self._stage = stage
        self._texts = texts
        self._started = False

    def add(self, rows: pa.Table) -> None:
        """Adds rows that have the parser's columns, and `seq`."""
        typed = rows.select(["rollout", "task_type"]).drop_null()
        if typed.num_rows or not self._started:
            self._append("typings", "SELECT DISTINCT rollout, unnest(task_type) AS task_type FROM given", typed)
        said = ["rollout", *OF_ROLLOUT]
        given = _without_repeats(rows.select([*said, "seq", "place"]), said)
        for name in _TEXTS:
            given = with_columns(given, self._spill(name, given[name]), adding=True)
        plain = ", ".join(name for name in [*said, *_SPANS] if name not in _TEXTS)
        firsts = "min(seq) AS seq, arg_min(place, seq) AS place"
        self._append("mentions", f"SELECT {plain}, {digests(tuple(_TEXTS))}, {firsts} FROM given GROUP BY ALL", given)
        self._started = True

    def _append(self, table: str, query: str, given: pa.Table) -> None:
        into = f"INSERT INTO {table}" if self._started else f"CREATE OR REPLACE TABLE {table} AS"
        self._stage.execute(f"{into} {query}", given=given)

    def _spill(self, name: str, column: pa.ChunkedArray) -> dict[str, pa.ChunkedArray]:
        """Writes a column's texts to the file, and returns each cell's offset and size."""
        sizes = pc.binary_length(column).cast(pa.int64())
        ends = pc.cumulative_sum(sizes, start=self._texts.tell(), skip_nulls=True)
        self._texts.writelines(text.as_buffer() for text in (column.drop_null() if column.null_count else column))
        return {f"{name}_start": pc.subtract(ends, sizes), f"{name}_size": sizes}

    def _text(self, start: int | None, size: int) -> str | None:
        return None if start is None else os.pread(self._texts.fileno(), size, start).decode()

    def merge(self) -> None:
        self._texts.flush()
        values = ", ".join(f"any_value({name}) AS {name}" for name in (*OF_ROLLOUT, *_SPANS))
        agree = " AND ".join(
            f"min(hash({n})) FILTER ({n} NOTNULL) IS NOT DISTINCT FROM max(hash({n})) FILTER ({n} NOTNULL)"
            for n in OF_ROLLOUT
        )
        self._stage.execute(
            "CREATE OR REPLACE TABLE scattered AS SELECT rollout FROM mentions GROUP BY ALL HAVING count(*) > 1"
        )
        aggregates = f"min(seq) AS seq, arg_min(place, seq) AS place, {agree} AS agree, {values}"
        self._stage.group("merged", "FROM mentions SEMI JOIN scattered USING (rollout)", "rollout", aggregates)
        self._stage.execute(
            "INSERT INTO merged BY NAME SELECT *, true AS agree FROM mentions ANTI JOIN scattered USING (rollout)"
        )
        odd = self._stage.first("SELECT rollout FROM merged WHERE NOT agree ORDER BY seq")
        if odd:
            self._refuse_disagreement(odd["rollout"])
        odd = self._stage.first("FROM merged WHERE step = 0 AND coalesce(split, 'train') = 'train' ORDER BY seq")
        if odd:
            raise BadInput(f"{odd['place']}: steps count from 1; only an evaluation before training has step 0.")
        self._stage.execute("DROP TABLE mentions; DROP TABLE scattered")

    def _refuse_disagreement(self, rollout: str) -> None:
        query = "FROM mentions SEMI JOIN given USING (rollout) ORDER BY seq"
        first: dict[str, tuple[Any, str]] = {}
        for batch in self._stage.query(query, given=pa.table({"rollout": [rollout]})).to_batches(1000):
            for row in batch.to_pylist():
                row |= {name: self._text(row[f"{name}_start"], row[f"{name}_size"]) for name in _TEXTS}
                for name in (name for name in OF_ROLLOUT if row[name] is not None):
                    value, place = first.setdefault(name, (row[name], row["place"]))
                    if value != row[name]:
                        raise BadInput(
                            f"{row['place']}: rollout {rollout!r} has the {name} {row[name]!r:.60} here, and "
                            f"{value!r:.60} at {place}. Each attempt needs an id of its own."
                        )

    def rollouts(self) -> Iterator[pa.Table]:
        plain = ", ".join(name for name in OF_ROLLOUT if name not in _TEXTS)
        size = "coalesce(prompt_size, 0) + coalesce(response_size, 0) AS size"
        query = f"SELECT rollout AS id, {plain}, place, {', '.join(_SPANS)}, {size} FROM merged ORDER BY seq"
        for batch in self._stage.batches(query):
            table = pa.table(batch)
            done = 0
            for _, members in groupby(pc.divide(pc.cumulative_sum(batch["size"]), _BATCH_BYTES).to_pylist()):
                some = table.slice(done, len(list(members)))
                done += some.num_rows
                yield self._with_messages(some) if pc.max(some["size"]).as_py() else some

    def _with_messages(self, table: pa.Table) -> pa.Table:
        prompts, responses = (
            list(map(self._text, table[f"{name}_start"].to_pylist(), table[f"{name}_size"].to_pylist()))
            for name in _TEXTS
        )
        turns = (
            [{"role": role, "content": text} for role, text in zip(_TEXTS.values(), texts, strict=True) if text]
            for texts in zip(prompts, responses, strict=True)
        )
        messages = pa.array([stored_json(own) if own else None for own in turns], pa.string())
        lengths = pa.array([text and len(text) for text in responses], pa.int64())
        return table.append_column("messages", messages).append_column("generated_chars", lengths)

    def tasks(self) -> Iterator[pa.Table]:
        query = """SELECT coalesce(task, rollout) AS id, task_type FROM typings JOIN merged USING (rollout)
            GROUP BY ALL ORDER BY ALL"""
        pairs = (pair for batch in self._stage.batches(query) for pair in zip(*batch.to_pydict().values(), strict=True))
        tasks = ((task, [name for _, name in members]) for task, members in groupby(pairs, key=itemgetter(0)))
        while some := list(islice(tasks, BATCH_ROWS)):
            ids, types = zip(*some, strict=True)
            yield pa.table({"id": ids, "types": types, "place": pa.nulls(len(ids), pa.string())})
