"""Copies sealed commits from one log to another."""

from pathlib import Path

from ..log.base import Log, Progress
from ..log.blob import Blob, Part
from ..log.pieces import set_aside


def append_with_parts(target: Log, blob: Blob, parts: dict[Part, Path]) -> None:
    target.append_sealed(blob, parts)
    for file in parts.values():
        file.unlink()


def copy_commits(origin: Log, target: Log, scratch: Path, progress: Progress | None) -> None:
    """Copies the commits that the target lacks, up to the origin's head. Each is checked against its seal."""
    head = origin.chain.head
    for number in range(target.chain.head + 1, head + 1):
        blob = origin.read(number)
        parts = set_aside(((part, origin.read_part(part).data) for part in blob.footer.files), scratch)
        append_with_parts(target, blob, parts)
        if progress:
            progress(number, head)
