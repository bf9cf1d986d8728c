"""A file or folder to import, with what every format needs to read it."""

import re
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

from ...schemas.secrets import secrets_in
from .json_stream import JsonStream, Record
from .text import NotText, opened, text_chunks, text_file

_JSON_START = re.compile(r'[\s\ufeff]*(\{\s*["}]|\[\s*[\[{\]])')
BATCH_CHARACTERS = 8 * 2**20
_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")


@dataclass
class Reading:
    """What the files under one path share. `report` is told a file, and how many of its bytes have been read."""

    report: Callable[[Path, int], None] = lambda path, done: None
    encoding: str | None = None  # Of text files, if the user named it.
    scratch: Path | None = None  # A folder for large temporary files. None is the system's.
    faults: frozenset[str] = frozenset()  # The scores and columns that the user named as faults.
    faults_found: set[str] = field(default_factory=set)
    former_ids: dict[str, str] = field(default_factory=dict)  # What openai-chat would call a rollout, and its place.
    warnings: dict[str, str] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)
    first_files: dict[str, Path] = field(default_factory=dict)  # Of each trace or numbered task, in the whole run.
    recorded_tasks: Callable[[], Container[str]] = frozenset  # The ids of the tasks that the run has already.
    left_out: set[str] = field(default_factory=set)  # The fields that a warning has named.
    tests_of_task: dict[str, tuple[Path, set[tuple[str, str]]]] = field(default_factory=dict)  # By its first trial.
    taken: set[Path] = field(default_factory=set)
    passed_over: list[Path] = field(default_factory=list)


class Source:
    """A file or folder to import. `copy` holds the bytes of a pipe, which can be read only once."""

    def __init__(self, path: Path, reading: Reading | None = None, copy: Path | None = None) -> None:
        self.path = path
        self.reading = reading or Reading()
        self._file = copy or path
        self._decoded_before = False
        self.characters = 0
        self.separator: str | None = None  # Of delimited text, once its header is found.

    def at(self, path: Path) -> "Source":
        """Another file of the same log."""
        self.reading.taken.add(path)
        return Source(path, self.reading)

    def warn(self, kind: str, message: str) -> None:
        """Records a warning. The user is shown the first of each kind."""
        self.reading.warnings.setdefault(kind, message)

    def hide_secrets_of(self, settings: Any) -> None:
        """Keys in these settings are masked wherever the import repeats them."""
        self.reading.secrets |= secrets_in(settings)

    def earlier_file_with(self, name: str) -> Path | None:
        """Another file of the run that had this trace or task first, if there is one."""
        first = self.reading.first_files.setdefault(name, self.path)
        return None if first == self.path else first

    @cached_property
    def start(self) -> bytes:
        """The file's first bytes. Empty for a folder."""
        if self._file.is_dir():
            return b""
        with self.open() as file:
            return file.read(4096)

    @property
    def is_zip(self) -> bool:
        return self.start.startswith(b"PK\x03\x04")

    @property
    def is_parquet(self) -> bool:
        return self.start.startswith(b"PAR1")

    @cached_property
    def is_json(self) -> bool:
        if not self.start or self.is_zip or self.is_parquet:
            return False
        try:
            with self.open() as file:
                text = next(text_chunks(file, self.path, self.reading.encoding, quietly=True), "")
        except NotText:
            return False
        return bool(_JSON_START.match(text)) or self.path.suffix.lower() in _JSON_ENDINGS

    @cached_property
    def first(self) -> dict[str, Any]:
        """For telling formats apart: the first record, whose lists may be cut to one item. Empty if it is not JSON.

        A file that is one object has been checked to its end by this.
        """
        if not self.is_json:
            return {}
        with self.open() as file:
            chunks = text_chunks(file, self.path, self.reading.encoding, quietly=True)
            outline = JsonStream(chunks, self.path).outline()
        return outline if isinstance(outline, dict) else {}

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return opened(self._file)

    def advance(self, share: float) -> None:
        """For a reader that does not go through `text`: this share of the file has been read."""
        self.reading.report(self.path, int(share * self._file.stat().st_size))

    def text(self) -> Iterator[str]:
        quietly = self._decoded_before
        self._decoded_before = True
        with self.open() as file:
            for chunk in text_chunks(file, self.path, self.reading.encoding, quietly=quietly):
                self.reading.report(self.path, file.tell())
                self.characters += len(chunk)
                yield chunk

    @contextmanager
    def text_file(self, *, newline: str | None) -> Iterator[TextIOWrapper]:
        quietly = self._decoded_before
        self._decoded_before = True
        with self.open() as file, text_file(file, self.path, self.reading.encoding, newline, quietly=quietly) as text:
            yield text

    def advance_in(self, file: "TextIOWrapper[Any]") -> None:
        """Reports how far a `text_file` has been read."""
        self.reading.report(self.path, file.buffer.tell())

    def batch_end(self) -> int:
        """What `characters` will be when as much text has been read as should be held at once."""
        return self.characters + BATCH_CHARACTERS

    def records(self) -> Iterator[Record]:
        """The records of JSON Lines, or of a JSON list. A file that is one object is one record."""
        return JsonStream(self.text(), self.path).records()

    def items(self, *names: str) -> Iterator[Record]:
        """Of a file that is one object, the items of the list under these names, if it has one."""
        stream = JsonStream(self.text(), self.path)
        return stream.items() if stream.enter(*names) else iter(())
