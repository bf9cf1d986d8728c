"""Finds the files to import, the format of each, and the run that it becomes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..schemas.errors import BadInput, suggest
from .files.source import Reading, Source
from .formats import FORMATS, openai_chat
from .formats.protocol import Format
from .table.grid import NoHeader, column_name
from .table.layout import FIELDS, Layout
from .table.sheets import read_rows

# A tool gives these names to every run's files, so only the folders above tell one run from another.
_STOCK_NAMES = {"results.jsonl", "traces.jsonl", "result.json", "trajectory.json", "agent", "completions"}
TABLE = "table"
_ENDINGS = {".json", ".jsonl", ".ndjson", ".eval", ".traj", ".parquet", ".csv", ".tsv", ".xlsx"}


def _own_name(path: Path, *, is_log: bool) -> str:
    whole = Path(os.path.normpath(path.absolute()))
    while is_log and whole.name in _STOCK_NAMES and whole.parent.name:
        whole = whole.parent
    return whole.name if whole.is_dir() else whole.stem


class RunNames:
    """Names the run that each imported path becomes."""

    def __init__(self, run: str | None) -> None:
        self._run = run
        self._owners: dict[str, Path] = {}

    def of(self, path: Path, *, is_log: bool) -> str:
        if self._run is not None:
            return self._run
        name = _own_name(path, is_log=is_log)
        owner = self._owners.setdefault(name, path)
        if owner.resolve() != path.resolve():
            raise BadInput(f"{owner} and {path} would both become the run {name!r}. Import each with its own --run.")
        return name


class Found(NamedTuple):
    source: Source
    format: Format | None  # None for a plain table.


def format_names() -> list[str]:
    return [TABLE, *(one.NAME for one in FORMATS)]


def _in_counting_order(path: Path) -> list[tuple[int, str]]:
    """A sort key by which 9.jsonl comes before 10.jsonl."""
    return [(len(piece) * piece.isdigit(), piece) for piece in re.split(r"(\d+)", path.name)]


class Detector:
    """Finds what to import under a path, in the format that the user named or else in any."""

    def __init__(self, name: str | None, layout: Layout, ledger_folder: Path) -> None:
        wanted = TABLE if layout.is_stated else None
        if name is not None:
            wanted = name.strip().casefold()
        if wanted is not None and wanted not in format_names():
            hint = suggest(wanted, format_names()) or f" Choose from {', '.join(format_names())}."
            raise BadInput(f"There is no format {name!r}.{hint}")
        if layout.is_stated and wanted != TABLE:
            raise BadInput(f"--map, --wide and --ignore are for plain tables, and not for the format {wanted!r}.")
        self._wanted = wanted
        self._layout = layout
        self._ledger_folder = ledger_folder.resolve()
        self._formats = [one for one in FORMATS if wanted in (None, one.NAME)]

    def find(self, source: Source) -> Iterator[Found]:
        if not source.path.is_dir():
            yield Found(source, self._recognised(source) if self._wanted is None else next(iter(self._formats), None))
            return
        nothing = True
        for found in self._within(source):
            nothing = False
            yield found
        if nothing:
            formats = self._wanted or ", ".join(format_names())
            raise BadInput(f"The folder {source.path} holds nothing to import. It was searched for: {formats}.")

    def _recognised(self, source: Source) -> Format | None:
        names = set(map(column_name, source.first)) if self._wanted is None else set()
        if set(self._layout.required) <= names:
            return None
        found = next((one for one in self._formats if one.recognises(source)), None)
        # Any row may have `messages`, and a table's first row need not have a verdict.
        return None if found is openai_chat and "rollout" in names else found

    def _is_table(self, source: Source) -> bool:
        if self._wanted not in (None, TABLE):
            return False
        if source.is_json:
            names = set(map(column_name, source.first))
            return set(self._layout.required) <= names or {"rollout", "reward"} <= names <= set(FIELDS)
        try:
            return next(read_rows(source, self._layout.required), None) is not None
        except NoHeader:
            return False

    def _within(self, folder: Source) -> Iterator[Found]:
        whole = self._recognised(folder)
        if whole:
            yield Found(folder, whole)
            return
        for path in sorted(folder.path.iterdir(), key=_in_counting_order):
            if path.name.startswith((".", "~$")):  # The second is a workbook's lock.
                continue
            if path.is_dir():
                if not path.is_symlink() and path.resolve() != self._ledger_folder:
                    yield from self._within(folder.at(path))
            elif found := self._file(folder, path):
                yield found
            else:
                folder.reading.passed_over.append(path)

    def _file(self, folder: Source, path: Path) -> Found | None:
        if path.suffix.lower() not in _ENDINGS or not path.is_file() or not path.stat().st_size:
            return None
        try:
            source = Source(path, Reading(encoding=folder.reading.encoding))
            known = self._recognised(source)
            return Found(folder.at(path), known) if known or self._is_table(source) else None
        except BadInput as error:
            raise BadInput(
                f"{error} If it is no log, move it out of the folder, or name the files to import."
            ) from None
