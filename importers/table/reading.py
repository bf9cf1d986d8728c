"""Reads a plain table onto the stage."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from typing import IO

import pyarrow as pa

from ...ledger.ingest.importing.overlapping import read_ahead
from ...ledger.ingest.importing.stage import Stage, numbered
from ...ledger.log.compute import pc
from ...schemas.errors import BadInput, suggest
from ...schemas.event import Event
from ...schemas.facts import Rollout, Rubric, Task, Verdict
from ..files.source import Source
from . import cells
from .grid import Rows
from .layout import FIELDS, OF_RUBRIC, Layout
from .parsing import Parser
from .rollouts import TableRollouts
from .sheets import read_rows
from .wide import Wide

Staged = Iterator[tuple[type[Event], pa.Table]]

_OF_VERDICT = ("rollout", "rubric", "rubric_version", "outcome", "judge", "score", "reason", "place")
_MOST_ROWS = 250_000  # At a time. A parsed row takes some 200 bytes, however short its text.
_REMEMBERED_SPELLINGS = 100_000


def _first(table: pa.Table, wanted: pa.ChunkedArray) -> dict[str, str] | None:
    index = pc.index(wanted, True).as_py()
    return table.slice(index, 1).to_pylist()[0] if index >= 0 else None


def _require_whole_rows(table: pa.Table, *, wide: bool) -> None:
    odd = _first(table, pc.is_null(table["rollout"]))
    if odd:
        raise BadInput(f"{odd['place']}: the rollout is blank.")
    # An export gives every rollout its task, also one that is named "total".
    bare = table.select(["rollout", "place"])
    if not wide:
        bare = bare.filter(pc.and_(pc.is_null(table["rubric"]), pc.is_null(table["task"])))
    odd = _first(bare, pc.match_substring_regex(bare["rollout"], cells.SUMMARY))
    if odd:
        raise BadInput(f"{odd['place']}: {odd['rollout']!r} {cells.IS_A_SUMMARY}.")
    odd = _first(table, pc.xor(pc.is_null(table["rubric"]), pc.is_null(table["outcome"])))
    if odd:
        blank = "outcome" if odd["rubric"] else "rubric"
        raise BadInput(f"{odd['place']}: the {blank} is blank. Give both rubric and outcome, or neither.")


class _Table:
    def __init__(self, source: Source, layout: Layout, stage: Stage, texts: IO[bytes]) -> None:
        self._source = source
        self._layout = layout
        self._stage = stage
        self._rollouts = TableRollouts(stage, texts)
        self._wide = Wide(source, layout)
        self._spellings: dict[tuple[str, str], str] = {}
        self._titles: dict[str, None] = {}
        self._rows = 0

    def add(self, rows: Rows, parsed: pa.Table) -> Staged:
        table = self._without_unfilled_labels(numbered(parsed, self._rows))
        _require_whole_rows(table, wide=self._layout.wide)
        self._rollouts.add(table)
        self._note_spellings(table)
        self._note_met_faults(rows, table)
        self._titles |= dict.fromkeys(rows.columns)
        for judged in self._wide.verdicts(rows, table) if self._layout.wide else [table]:
            verdicts = judged.select(_OF_VERDICT)
            if verdicts["rubric"].null_count:
                verdicts = verdicts.filter(pc.is_valid(verdicts["rubric"]))
            yield Verdict, verdicts.rename_columns({"rubric_version": "version"})
        self._add_wordings(table)
        self._rows += table.num_rows

    def _without_unfilled_labels(self, table: pa.Table) -> pa.Table:
        """Blanks the rubric of a person's row with no outcome, so that a sheet of labels can be imported half done."""
        is_blank = pc.and_(pc.is_valid(table["rubric"]), pc.is_null(table["outcome"]))
        if not pc.any(is_blank).as_py():
            return table
        is_persons = pc.fill_null(pc.match_substring_regex(table["judge"], "^human(:|$)"), False)
        is_unfilled = pc.and_(is_blank, is_persons)
        first = _first(table, is_unfilled)
        if first:
            left_out = f"{first['place']}: the outcome is blank. A person's rows with no outcome give no verdict."
            self._source.warn("unfilled", left_out)
        rubrics = pc.if_else(is_unfilled, None, table["rubric"])
        return table.set_column(table.column_names.index("rubric"), "rubric", rubrics)

    def _add_wordings(self, table: pa.Table) -> None:
        if self._rows and all(table[name].null_count == table.num_rows for name in OF_RUBRIC):
            return
        said = ", ".join(("rubric", "rubric_version", *OF_RUBRIC))
        self._stage.execute(
            f"""{"INSERT INTO wordings" if self._rows else "CREATE OR REPLACE TABLE wordings AS"}
            SELECT {said}, min(seq) AS seq, arg_min(place, seq) AS place FROM given
            WHERE rubric NOTNULL AND ({" OR ".join(f"{name} NOTNULL" for name in OF_RUBRIC)}) GROUP BY ALL""",
            given=table,
        )

    def finish(self) -> Staged:
        if not self._rows:
            raise BadInput(f"{self._source.path} has no rows to import.")
        self._note_other_columns()
        self._rollouts.merge()
        yield from ((Task, table) for table in self._rollouts.tasks())
        yield from ((Rubric, table) for table in self._rubrics())
        yield from ((Rollout, table) for table in self._rollouts.rollouts())

    def _rubrics(self) -> Iterator[pa.Table]:
        """The table's rubrics. Of each thing that rows say of one, the first wins."""
        firsts = ", ".join(f"arg_min({name}, seq) AS {name}" for name in (*OF_RUBRIC, "place"))
        said = "SELECT * RENAME (rubric AS id, rubric_version AS version) FROM wordings"
        self._stage.group("first_wordings", said, "id, version", f"{firsts}, min(seq) AS first")
        for name in OF_RUBRIC:
            other = self._stage.first(
                f"""SELECT w.place, id FROM wordings w JOIN first_wordings f
                ON rubric = id AND rubric_version IS NOT DISTINCT FROM version
                WHERE w.{name} != f.{name} ORDER BY seq"""
            )
            if other:
                clash = f"{other['place']}: rubric {other['id']!r} has another {name} than before. The first is kept."
                self._source.warn(name, clash)
        rubrics = "SELECT * RENAME (rubric_task AS task, rubric_tags AS tags) FROM first_wordings ORDER BY first"
        yield from map(pa.table, self._stage.batches(rubrics))

    def _note_spellings(self, table: pa.Table) -> None:
        for name in ("rubric", "judge", "capability") if len(self._spellings) < _REMEMBERED_SPELLINGS else ():
            for value in table[name].drop_null().unique().to_pylist():
                first = self._spellings.setdefault((name, value.casefold()), value)
                if first != value:
                    place = table["place"][pc.index(table[name], value).as_py()]
                    twins = f"{place}: the {name} {value!r} differs from {first!r} only in case. They are kept apart."
                    self._source.warn(f"{name} in another case", twins)
                    break

    def _note_met_faults(self, rows: Rows, table: pa.Table) -> None:
        faults = pc.indices_nonzero(pc.less(table["weight"], 0)).to_pylist()
        outcomes = rows.cells(self._layout.column_of.get("outcome", "")) if faults else ()
        for index in faults if outcomes else ():
            if "met" in cells.text_of(outcomes[index]).casefold():
                return self._source.warn(
                    "met",
                    f"{rows.place(index)}: 'met' is read as a pass, the desired behaviour, though the weight is "
                    "negative. If it means that the fault occurred, write 'fail'.",
                )

    def _note_other_columns(self) -> None:
        path = self._source.path
        others = self._layout.others(self._titles)
        if self._layout.wide and not self._wide.rubrics:
            raise BadInput(f"{path}: no column holds outcomes, such as pass and fail. Is it one row to a verdict?")
        missing = [name for name in self._layout.required if name not in self._titles]
        if missing and (others or self._layout.mapped):
            needs = f"A plain table needs {', '.join(self._layout.required)}. See --map, and for a log, --format."
            raise BadInput(f"{path}: no row has the field {missing[0]!r}. {needs}")
        for name in sorted(self._layout.ignored - (self._titles.keys() - set(self._layout.required))):
            hint = suggest(name, self._titles.keys() - {name})
            self._source.warn(f"ignore {name}", f"{path} has no column {name!r} that can be ignored.{hint}")
        for name in (name for name in others if name not in self._wide.rubrics):
            hint = suggest(name, set(FIELDS) - set(self._titles))
            self._source.warn(f"column {name}", f"{path}: the column {name!r} is not imported.{hint}")


def read_table(source: Source, layout: Layout, stage: Stage) -> Staged:
    parser = Parser(source, layout)
    slices = (some for rows in read_rows(source, layout.required) for some in rows.slices(_MOST_ROWS))
    parsed = ((rows, parser.table(rows)) for rows in slices)
    batches = read_ahead(parsed, size=lambda batch: batch[1].get_total_buffer_size())
    with tempfile.TemporaryFile(dir=stage.folder) as texts, closing(batches):
        table = _Table(source, layout, stage, texts)
        for batch in batches:
            yield from table.add(*batch)
        yield from table.finish()
