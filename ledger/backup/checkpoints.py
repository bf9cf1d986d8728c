"""Copies the checkpoints that go with a ledger, from a folder or a bucket to either."""

import logging
import shutil
from pathlib import Path

from ..log.base import Log
from ..log.bucket.address import is_bucket
from ..log.disk import files_in, make_folder, private_folder, sync, sync_tree
from ..log.locations import open_tree
from ..projections.checkpoints import checkpoints_in_ledger
from ..projections.database import Database

logger = logging.getLogger("rubricdb")


def _sizes(place: str) -> dict[str, int]:
    """The size of each of a checkpoint's files. A lone file has the name ""."""
    if is_bucket(place):
        return open_tree(place).sizes()
    try:
        return {name: file.stat().st_size for name, file in files_in(Path(place)).items()}
    except FileNotFoundError:
        return {}


def _copy_here(source: str, wanted: dict[str, int], private: Path) -> bool:
    """Copies a checkpoint to this host, unless it is gone or going: a live run deletes its older ones."""
    try:
        if is_bucket(source):
            open_tree(source).download(private)
        elif Path(source).is_dir():
            shutil.copytree(source, private)
        else:
            shutil.copy2(source, private)
    except OSError:
        if _sizes(source) == wanted:
            raise
    return private.exists() and _sizes(source) == _sizes(str(private)) == wanted


def _place(private: Path, target: str) -> None:
    if is_bucket(target):
        return open_tree(target).upload(private)
    sync_tree(private)
    make_folder(Path(target).parent)
    private.rename(target)
    sync(Path(target).parent)


def _copy(source: str, target: str, scratch_parent: Path) -> bool:
    """Copies one unless it is there, and returns whether the target has it."""
    if not is_bucket(target) and Path(target).exists():
        return True
    wanted = _sizes(source)
    held = _sizes(target)
    if held and (held == wanted or not wanted):
        return True
    if not wanted and (is_bucket(target) or not Path(source).is_dir()):  # Only a disk can hold an empty folder.
        return False
    with private_folder(scratch_parent) as scratch:
        private = scratch / "checkpoint"
        if not _copy_here(source, wanted, private):
            return False
        _place(private, target)
    return True


def copy_checkpoints(copied: Database, origin: Log) -> list[str]:
    """Copies them newest first, while they are still there, and returns the paths of those that the copy now has."""
    saved = checkpoints_in_ledger(copied)
    held = []
    for path in dict.fromkeys(Path(path) for _, path in saved):
        if not path.parts or path.is_absolute() or ".." in path.parts:  # A ledger's text names no file outside it.
            continue
        if _copy(f"{origin.home}/{path}", f"{copied.log.home}/{path}", copied.log.folder):
            held.append(str(path))
    newest_of_runs = dict(reversed(saved))
    for run, newest in sorted(newest_of_runs.items()):
        if str(Path(newest)) not in held:
            logger.warning(
                "The copy lacks %s, the newest checkpoint of run %r. It is deleted, or on the host that trained.",
                *(newest, run),
            )
    return held[::-1]
