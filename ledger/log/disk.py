"""Making files durable, and clearing away what killed processes left."""

import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...schemas.errors import BadInput

_STALE_AFTER_S = 3600


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds the path to an OSError. A failed write or fsync names none, and so does not tell which disk is full."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_parents(path: Path) -> None:
    """Syncs the folders above a path, since whoever made them may have died before they were durable."""
    path = path.resolve()
    device = path.stat().st_dev
    for folder in path.parents:
        if folder.stat().st_dev != device:
            return
        with suppress(PermissionError):  # Then it is none that this user made.
            sync(folder)


def sync_tree(path: Path) -> None:
    for member in (*(path.rglob("*") if path.is_dir() else ()), path):
        sync(member)
    sync_parents(path)


def files_in(path: Path) -> dict[str, Path]:
    """The files under a folder, by their names within it. A lone file has the name ""."""
    if path.is_file():
        return {"": path}
    return {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}


def write_durably(path: Path, data: bytes) -> None:
    with naming(path):
        path.write_bytes(data)
    sync(path)


def require_writable_path(path: Path) -> None:
    """Refuses a path under a file, and an address that was taken for a path: it would make a folder such as `s3:`."""
    if len(path.parts) > 1 and re.fullmatch(r"[A-Za-z][\w+.-]+:", path.parts[0]):
        raise BadInput(f"This is written to a local path, and not to {path.parts[0]}//. Upload it afterwards.")
    if blocking := next((parent for parent in path.parents if parent.is_file()), None):
        raise BadInput(f"{path} cannot be written, since {blocking} is a file.")


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def temporary_path(folder: Path) -> Path:
    return folder / f".tmp-{uuid.uuid4().hex}"


@contextmanager
def durable_file(folder: Path, data: bytes) -> Iterator[Path]:
    """Writes and syncs a temporary file, which is deleted at the end of the block."""
    path = temporary_path(folder)
    try:
        write_durably(path, data)
        yield path
    finally:
        with suppress(OSError):  # It will be swept.
            path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, which atomically becomes `path` if the block ends without an error."""
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_path(target.parent)
    try:
        with naming(path):
            yield temporary
        sync(temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def private_folder(parent: Path) -> Iterator[Path]:
    """Makes a temporary folder. It goes at the end of the block, with any parents made for it that are empty."""
    made = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    folder = temporary_path(parent)
    try:
        make_folder(folder)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            for empty in made:
                empty.rmdir()


def sweep(folder: Path) -> None:
    """Deletes old temporary files. A young one may be another writer's."""
    for path in folder.glob(".tmp-*"):
        with suppress(OSError):
            newest = max(member.stat().st_mtime for member in (path, *path.rglob("*")))
            if time.time() - newest > _STALE_AFTER_S:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
