"""A host's copy of a topic's commits, in the files format. Its processes share it, and all write the same bytes."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....schemas.errors import DamagedLedger
from ..blob import Blob
from ..disk import durable_file, make_folder, sweep, temporary_path
from ..store import CommitStore

_BOOKMARK = ".topic.json"


def is_mirror(folder: Path) -> bool:
    return (folder / _BOOKMARK).exists()


def mirrors_of(topic: str) -> Path:
    """The folder of a topic's mirrors. It is in no cache, which gets cleaned, since checkpoints are kept here too."""
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    return Path(os.environ.get("RUBRICDB_MIRRORS") or data / "rubricdb").expanduser().absolute() / topic


class Bookmark(NamedTuple):
    """A record that was read, and the chain after it. It only saves time: without one, reading starts afresh."""

    offset: int
    key: str
    commits: int
    chain: str


class Mirror(CommitStore):
    def create(self) -> None:
        make_folder(self.folder)
        if not is_mirror(self.folder):
            (self.folder / _BOOKMARK).touch()
        make_folder(self.commits)
        sweep(self.commits)

    def require(self, number: int) -> None:
        """Raises if a commit's file is gone. Someone may clear the mirror away under a process that has it open."""
        path = self.path(number) if number else self.commits
        if not path.exists():
            raise DamagedLedger(f"{path} is missing.")

    def bookmark(self) -> Bookmark | None:
        try:
            found = Bookmark(**json.loads((self.folder / _BOOKMARK).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None
        return found if tuple(map(type, found)) == (int, str, int, str) and min(found[0], found[2]) >= 0 else None

    def keep_bookmark(self, bookmark: Bookmark) -> None:
        file = temporary_path(self.commits)
        with suppress(OSError):
            try:
                file.write_text(json.dumps(bookmark._asdict()), "utf-8")
                file.replace(self.folder / _BOOKMARK)
            finally:
                file.unlink(missing_ok=True)

    def keep(self, number: int, blob: Blob) -> None:
        if not self._holds(self.path(number), blob):
            with durable_file(self.commits, blob.data) as file:
                if not self.link(file, number):
                    self._holds(self.path(number), blob)

    def keep_part(self, blob: Blob) -> None:
        if not self._holds(self.part_path(blob.footer.seal), blob):
            with durable_file(self.commits, blob.data) as file:
                self.link_parts({blob.footer.seal: file})

    def _holds(self, path: Path, blob: Blob) -> bool:
        """Whether a file is this blob. A damaged one is mended; another sound one may be a last copy, and raises."""
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            return False
        if data != blob.data:
            try:
                Blob(data, str(path))
            except DamagedLedger:
                with durable_file(self.commits, blob.data) as file:
                    file.replace(path)
            else:
                raise DamagedLedger(f"The topic has another commit in the place of {path}.")
        return True
