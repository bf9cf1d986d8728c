"""The file that an export writes: its format, its place, and what it may replace."""

import filecmp
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from ...schemas.errors import BadInput
from ...schemas.values import to_json
from ..log.disk import replacing, require_writable_path
from ..reports.scope import Scope

W = TypeVar("W")


def writer_for(path: Path, writers: Mapping[str, W]) -> W:
    """The writer of the format that the path's ending names."""
    if path.suffix.lower() not in writers:
        raise BadInput(f"{path}: the ending chooses the format. Use {', '.join(writers)}.")
    return writers[path.suffix.lower()]


@contextmanager
def export_file(scope: Scope, path: Path, *, force: bool) -> Iterator[IO[bytes]]:
    """A file that takes the path's place when the block ends without an error."""
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} exists, and is not a file.")
    if scope.database.log.folder.resolve() / "commits" in path.resolve().parents:
        raise BadInput(f"{path} is among the ledger's commits. Export to another folder.")
    require_writable_path(path)
    with replacing(path) as temporary:
        with temporary.open("wb") as file:
            yield file
        if not force and path.exists() and path.stat().st_size and not filecmp.cmp(path, temporary, shallow=False):
            raise BadInput(f"{path} exists, and holds something else. Pass --force to replace it.")


def json_line(row: Any) -> bytes:
    # Some readers of JSON Lines end a line at these too.
    line = to_json(row).replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
    return f"{line}\n".encode()
