"""A host's copy of the commits of a topic or a bucket, in the files format.

The host's processes share it, and all write the same bytes.
"""

import os
from pathlib import Path

from ...schemas.errors import DamagedLedger
from .blob import Blob
from .disk import durable_file, make_folder, sweep
from .store import CommitStore

BOOKMARK = ".topic.json"  # A topic's mirror from format 1 has this, and not the mark.
_MARK = ".mirror"


def is_mirror(folder: Path) -> bool:
    return (folder / _MARK).exists() or (folder / BOOKMARK).exists()


def mirrors_of(name: str) -> Path:
    """The folder of an address's mirrors. It is in no cache, which gets cleaned, since checkpoints may be here too."""
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    return Path(os.environ.get("RUBRICDB_MIRRORS") or data / "rubricdb").expanduser().absolute() / name


class Mirror(CommitStore):
    """The commits that a host has read."""

    def create(self) -> None:
        make_folder(self.folder)
        if not is_mirror(self.folder):
            (self.folder / _MARK).touch()
        make_folder(self.commits)
        sweep(self.commits)

    def require(self, number: int) -> None:
        """Raises if a commit's file is gone. Someone may clear the mirror away under a process that has it open."""
        path = self.path(number) if number else self.commits
        if not path.exists():
            raise DamagedLedger(f"{path} is missing.")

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
                raise DamagedLedger(f"The ledger has another commit in the place of {path}.")
        return True
