"""Brings files into a ledger, all of them or none."""

import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..ledger.ingest.importing.commit import commit_stage
from ..ledger.ingest.importing.deduplication import OTHER_RUN
from ..ledger.ingest.importing.stage import Stage, staging
from ..ledger.ledger import Ledger, database_of
from ..ledger.log.base import Progress
from ..ledger.log.blocks import with_columns
from ..ledger.log.compute import pc
from ..ledger.log.disk import temporary_path
from ..ledger.projections.database import Database
from ..ledger.projections.lookups import imported_paths, recorded_ids
from ..schemas.errors import BadInput, Conflict
from ..schemas.event import Event
from ..schemas.facts import PathImported, Rollout, Task, Verdict
from ..schemas.release import VERSION
from ..schemas.secrets import masked
from ..schemas.values import clean_text
from .batching import tables_of, with_secrets_masked
from .detecting import TABLE, Detector, Found, RunNames, format_names
from .files.source import Reading, Source
from .files.text import checked_encoding
from .formats import otel, trl, verl
from .formats.protocol import Format
from .progress import ImportProgress
from .table.grid import NoHeader
from .table.layout import Layout
from .table.parsing import judge_of
from .table.reading import Staged, read_table

logger = logging.getLogger("rubricdb")

_MOST_WARNINGS = 20
_READ_OTHERWISE = (
    " If the log is unchanged, it was imported with another --fault, or by a version that read it otherwise."
)


def _judge_named(name: str) -> str:
    try:
        if judge := judge_of(name):
            return judge
        raise ValueError("is blank")
    except ValueError as error:
        raise BadInput(f"The judge's name {error}.") from None


class _Import:
    """Reads files onto a stage, and counts what each held."""

    def __init__(
        self, stage: Stage, layout: Layout, judge: str | None, meter: ImportProgress, *, second_opinion: bool
    ) -> None:
        self._meter = meter
        self._stage = stage
        self._layout = layout
        self._second_opinion = second_opinion
        self._judge = None if judge is None else _judge_named(judge)
        self.read: list[dict[str, Any]] = []
        self.has_people = False
        self._first_files: dict[str, dict[str, Path]] = defaultdict(dict)

    def source(self, path: Path, reading: Reading) -> Source:
        """A path to read. A pipe is copied first, since a file may be read twice."""
        if not path.is_fifo():
            if path.exists() and not path.is_dir() and not path.is_file():
                raise BadInput(f"{path} is neither a file nor a folder.")
            return Source(path, reading)
        copy = temporary_path(self._stage.folder)
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        return Source(path, reading, copy)

    def add(self, given: Source, run: str, found: Iterable[Found], database: Database) -> None:
        given.reading.first_files = self._first_files[run]
        given.reading.recorded_tasks = cache(partial(recorded_ids, database, run, Task, abandoned_too=False))
        by_format: dict[str, dict[str, Any]] = {}
        for format, members in groupby(found, key=lambda one: one.format):
            name = format.NAME if format else TABLE
            if format in (verl, trl):
                self._stage.runs_with_step_files.add(run)
            about = {"path": clean_text(str(given.path)), "run": run, "format": name, "lacks": format and format.LACKS}
            counts = by_format.setdefault(name, about | {"rollouts": 0, "verdicts": 0})
            for event_type, table in self._tables(given, format, (one.source for one in members)):
                self._stage.add(run, event_type, self._stamped(given, event_type, table, is_log=bool(format)))
                self._meter.show()
                if event_type in (Rollout, Verdict):
                    counts[event_type.table] += table.num_rows
        if not any(counts["rollouts"] for counts in by_format.values()):
            why = "".join(f" {warning}" for warning in list(given.reading.warnings.values())[:1])
            raise BadInput(f"{given.path}, read as {' and '.join(by_format)}, holds no rollouts.{why}")
        if given.reading.former_ids:
            self._stage.former_ids[run] |= given.reading.former_ids
        self.read += by_format.values()

    def _tables(self, given: Source, format: Format | None, sources: Iterable[Source]) -> Staged:
        if format:
            entries = otel.read_all(sources) if format is otel else chain.from_iterable(map(format.read, sources))
            yield from tables_of(entries, given.reading.secrets)
            return
        for source in sources:
            try:
                yield from read_table(source, self._layout, self._stage)
            except NoHeader as error:
                logs = ", ".join(format_names()[1:])
                hint = f" Name other columns with --map or --wide. The logs that can be read are: {logs}."
                raise BadInput(f"{error}{hint if source.start and not self._layout.is_stated else ''}") from None

    def _stamped(self, given: Source, event_type: type[Event], table: pa.Table, *, is_log: bool) -> pa.Table:
        """The table with what the import itself sets: a rollout's origin, or a verdict's judge."""
        if event_type is Rollout:
            above = clean_text(str(given.path)).removesuffix(clean_text(given.path.name))
            above = "" if above == "." else above  # The paths under "." do not start with it.
            origin = pc.utf8_slice_codeunits(table["place"], len(above)) if above else table["place"]
            return with_columns(table, {"imported_from": origin}, adding=True)
        if event_type is not Verdict:
            return table
        if is_log and self._judge:
            judges = pa.repeat(self._judge, table.num_rows)
        else:
            judges = pc.coalesce(table["judge"], self._judge or "imported")
            if self._judge and table["judge"].null_count < table.num_rows:
                given.warn("judge", f"{given.path}: rows that name a judge keep it, whatever --judge says.")
        if not self._second_opinion:
            return with_columns(table, {"judge": judges})
        people = pc.or_(pc.equal(judges, "human"), pc.starts_with(judges, "human:"))
        self.has_people |= bool(pc.any(people).as_py())
        return with_columns(table, {"judge": judges, "second_opinion": pc.if_else(people, True, None)}, adding=True)


def _warnings_of(reading: Reading) -> list[str]:
    warnings = list(reading.warnings.values())
    if others := [path for path in reading.passed_over if path not in reading.taken]:
        more = f", and {len(others) - 1:,} more like it," if len(others) > 1 else ""
        warnings.append(f"{others[0]}{more} was passed over: its name or its content is that of no log or table.")
    return warnings


def _masked(message: str, secrets: set[str]) -> str:
    return masked(message, sorted(secrets, key=len, reverse=True))


def _require_faults_found(faults: frozenset[str], readings: Iterable[Reading]) -> None:
    unknown = faults.difference(*(reading.faults_found for reading in readings))
    if unknown:
        raise BadInput(
            f"--fault names {min(unknown)!r}, which is no score of a log and no column of a wide table here."
        )


def _refusal(error: BadInput, *, has_logs: bool) -> str:
    if not isinstance(error, Conflict):
        return str(error)
    cause = _READ_OTHERWISE if has_logs and str(error).endswith(OTHER_RUN) else ""
    return f"{str(error).replace(OTHER_RUN, cause + OTHER_RUN)} Nothing was imported."


def _shared_names(database: Database, imported: Iterable[PathImported]) -> list[str]:
    """Warnings for files that join an older run by their name, as two experiments' files often would."""
    earlier = imported_paths(database)
    return [
        f"The run {one.run!r} was there before {one.path}, which is added to it. To keep a file apart, pass --run."
        for one in imported
        if one.path not in earlier.get(one.run, [one.path])
    ]


def import_files(
    ledger: Ledger,
    paths: Iterable[str | os.PathLike[str]],
    *,
    run: str | None = None,
    format: str | None = None,
    columns: Mapping[str, str] | None = None,
    wide: bool = False,
    ignore: Iterable[str] = (),
    judge: str | None = None,
    second_opinion: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
    encoding: str | None = None,
    faults: Iterable[str] = (),
) -> dict[str, Any]:
    """Imports tables and logs, as `rubricdb import` does. `columns` is its --map, and `faults` its --fault.

    Each path becomes its own run, unless `run` names one.
    """
    files = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not files:
        raise BadInput("Name a file or a folder to import.")
    layout = Layout(columns or {}, [ignore] if isinstance(ignore, str) else ignore, wide=wide)
    detector = Detector(format, layout, ledger.folder)
    names = RunNames(run)
    meter = ImportProgress(progress, files)
    warnings: list[str] = []
    readings: list[Reading] = []
    named_faults = frozenset([faults] if isinstance(faults, str) else faults)
    secrets: set[str] = set()
    database = database_of(ledger)
    has_logs = False
    try:
        with staging(None if dry_run else ledger.folder) as stage:
            work = _Import(stage, layout, judge, meter, second_opinion=second_opinion)
            for path in files:
                reading = Reading(meter.read, checked_encoding(encoding), stage.folder, named_faults, secrets=secrets)
                readings.append(reading)
                source = work.source(path, reading)
                found = detector.find(source)
                first = next(found)
                work.add(source, names.of(path, is_log=first.format is not None), chain([first], found), database)
                warnings += _warnings_of(source.reading)
            _require_faults_found(named_faults, readings)
            if secrets:
                stage.rewrite(partial(with_secrets_masked, secrets))
            has_logs = any(one["format"] != TABLE for one in work.read)
            imported = [
                PathImported(
                    run=one["run"],
                    path=str(Path(one["path"]).absolute()),
                    format=one["format"],
                    package_version=VERSION,
                )
                for one in work.read
            ]
            with database.snapshot():
                shared = _shared_names(database, imported) if run is None else []
                result = commit_stage(stage, database, imported, dry_run=dry_run, share=meter.committing)
            warnings += shared if result.added else []
    except BadInput as error:
        raise type(error)(_masked(_refusal(error, has_logs=has_logs), secrets)) from None
    if result.is_large:  # Its readers would otherwise hold it in memory.
        database.publish(frugally=True)
    meter.finished()
    if second_opinion and not work.has_people:
        warnings.append("--second-opinion changed nothing: no judge is named human or human:NAME.")
    warnings += result.warnings
    for warning in warnings[:_MOST_WARNINGS]:
        logger.warning("%s", _masked(warning, secrets))
    if len(warnings) > _MOST_WARNINGS:
        logger.warning("There are %d more notes.", len(warnings) - _MOST_WARNINGS)
    return {"added": result.added, "skipped": result.skipped, "runs": list(stage.runs), "read": work.read}
