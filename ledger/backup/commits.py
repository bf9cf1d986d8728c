"""Copies sealed commits from one log to another."""

from collections.abc import Iterable
from pathlib import Path

from ..log.base import Log, Progress
from ..log.blob import Blob, Part
from ..log.disk import write_durably


def set_aside(parts: Iterable[tuple[Part, bytes]], scratch: Path) -> dict[Part, Path]:
    """Writes a commit's parts to files, since they need not fit in memory together."""
    files: dict[Part, Path] = {}
    for part, data in parts:
        files[part] = scratch / part.seal
        write_durably(files[part], data)
    return files


def append_with_parts(target: Log, blob: Blob, parts: dict[Part, Path]) -> None:
    target.append_sealed(blob, parts)
    for file in parts.values():
        file.unlink()


def copy_commits(origin: Log, target: Log, scratch: Path, progress: Progress | None) -> None:
    """Copies the commits that the target lacks, up to the origin's head. Each is checked against its seal."""
    head = origin.chain.head
    for number in range(target.chain.head + 1, head + 1):
        blob = origin.read(number)
        parts = set_aside(((part, origin.read_part(part).data) for part in blob.footer.parts), scratch)
        append_with_parts(target, blob, parts)
        if progress:
            progress(number, head)
