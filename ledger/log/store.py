"""Commits as numbered files. A hard link gives a commit its number, since a link never overwrites."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ...schemas.errors import DamagedLedger
from .blob import Blob, Part, stated_seal
from .disk import make_folder, sync, sync_parents

_COMMITS_PER_FOLDER = 1000
_COMMIT_NAME = re.compile(r"(\d{9})\.parquet")


def _missing(path: Path) -> DamagedLedger:
    return DamagedLedger(f"{path} is missing. Restore it from a backup.")


def number_in(name: str) -> int | None:
    """The number of the commit whose file has this name, if it is one."""
    match = _COMMIT_NAME.fullmatch(name)
    return int(match[1]) if match else None


class CommitStore:
    """The `commits` folder of a ledger or a mirror."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.commits = folder / "commits"
        self.bytes_read = 0
        self._unsynced = 0

    def path(self, number: int) -> Path:
        return self.commits / f"{number // _COMMITS_PER_FOLDER:06d}/{number:09d}.parquet"

    def part_path(self, seal: str) -> Path:
        return self.commits / "parts" / f"{seal}.parquet"

    def listed(self, start: int = 0) -> set[int]:
        """The numbers on disk, from the folder that holds commit `start` on."""
        first_folder = self.path(start).parent.name
        folders = (folder for folder in self.commits.glob("[0-9]*/") if folder.name >= first_folder)
        names = (entry.name for folder in folders for entry in os.scandir(folder))
        return {number for number in map(number_in, names) if number is not None}

    def length(self, start: int = 0) -> int:
        """The number of commits on disk. There must be no gap from the folder that holds commit `start` on."""
        numbers = self.listed(start)
        if start and not numbers:
            return self.length()
        newest = max(numbers, default=0)
        for number in range(max(start - start % _COMMITS_PER_FOLDER, 1), newest):
            # A listing can miss a file that was linked while it ran.
            if number not in numbers and not self.path(number).exists():
                raise _missing(self.path(number))
        return newest

    def size(self, number: int) -> int:
        """The bytes of a commit's numbered file. If it is missing, that is for whoever reads it to say."""
        try:
            return self.path(number).stat().st_size
        except FileNotFoundError:
            return 0

    def end_of(self, number: int, start: int) -> bytes:
        """The bytes of a commit's numbered file from `start` on, unchecked."""
        try:
            with self.path(number).open("rb") as file:
                file.seek(start)
                return file.read()
        except FileNotFoundError:
            raise _missing(self.path(number)) from None

    def stated_seal(self, number: int) -> str | None:
        return stated_seal(self.path(number))

    def read(self, number: int) -> Blob:
        return self._blob(self.path(number))

    def read_part(self, part: Part) -> Blob:
        blob = self._blob(self.part_path(part.seal))
        if blob.footer.seal != part.seal:
            raise DamagedLedger(f"{self.part_path(part.seal)} was replaced by another file. Restore it from a backup.")
        return blob

    def sync(self, number: int) -> None:
        """Makes a commit's name durable. Its writer may have died between the link and the fsync."""
        sync(self.path(number).parent)

    def settle(self) -> None:
        """Sync the commit that this process linked and failed to sync, before a retry finds it and takes it as done."""
        if self._unsynced:
            self.sync(self._unsynced)
            self._unsynced = 0

    def link(self, file: Path, number: int) -> bool:
        """Make a durable file the commit of this number. False if there is one."""
        target = self.path(number)
        if number == 1 or target.parent != self.path(number - 1).parent:
            self._open_folder(number)
        try:
            os.link(file, target)
        except FileExistsError:
            if not target.exists():  # A dangling symbolic link, which no catching up would get past.
                raise _missing(target) from None
            return False
        self._unsynced = number
        self.settle()
        return True

    def link_parts(self, parts: Mapping[str, Path]) -> None:
        """Stores durable files as parts, under their seals."""
        make_folder(self.commits / "parts")
        for seal, file in parts.items():
            try:
                os.link(file, self.part_path(seal))
            except FileExistsError:
                continue
        sync(self.commits / "parts")
        sync(self.commits)

    def _open_folder(self, number: int) -> None:
        if number > 1:
            self.sync(number - 1)  # The full folder first, or a power cut could leave a gap.
        make_folder(self.path(number).parent)
        sync_parents(self.path(number).parent)

    def _blob(self, path: Path) -> Blob:
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            raise _missing(path) from None
        self.bytes_read += len(data)
        return Blob(data, str(path))
