"""The checkpoints that are kept in a ledger's folder go along with its copy."""

import logging
import shutil
from pathlib import Path

from ..log.disk import make_folder, private_folder, sync, sync_tree
from ..projections.checkpoints import checkpoints_in_ledger
from ..projections.database import Database

logger = logging.getLogger("rubricdb")


def _files(path: Path) -> set[Path]:
    return {member.relative_to(path) for member in path.rglob("*")} if path.is_dir() else set()


def _copy_whole(source: Path, target: Path, scratch: Path) -> None:
    """Unless it is gone, or going: a live run deletes its older checkpoints."""
    private = scratch / "checkpoint"
    try:
        shutil.copytree(source, private) if source.is_dir() else shutil.copy2(source, private)
    except OSError:
        if source.exists():
            raise
    if not source.exists() or _files(source) != _files(private):
        return
    sync_tree(private)
    make_folder(target.parent)
    private.rename(target)
    sync(target.parent)


def copy_checkpoints(copied: Database, origin: Path) -> list[str]:
    """Copies them newest first, while they are still there, and returns the paths of those that the copy now has."""
    saved = checkpoints_in_ledger(copied)
    folder = copied.log.folder
    held = []
    for path in dict.fromkeys(Path(path) for _, path in saved):
        if not path.parts or path.is_absolute() or ".." in path.parts:  # A ledger's text names no file outside it.
            continue
        if not (folder / path).exists() and (origin / path).exists():
            with private_folder(folder) as scratch:
                _copy_whole(origin / path, folder / path, scratch)
        if (folder / path).exists():
            held.append(str(path))
    newest_of_runs = dict(reversed(saved))
    for run, newest in sorted(newest_of_runs.items()):
        if str(Path(newest)) not in held:
            logger.warning(
                "The copy lacks %s, the newest checkpoint of run %r. It is deleted, or on the host that trained.",
                *(newest, run),
            )
    return held[::-1]
