"""Reads a bucket's commits in order, into the mirror, and notices a loss."""

import math
import time
from functools import partial
from pathlib import Path

from ....schemas.errors import DamagedLedger
from .. import mirrored
from ..blob import Blob, Part
from ..chain import Chain
from ..mirror import Mirror
from ..store import CommitStore, number_in
from .objects import Objects

_LAYOUT = CommitStore(Path())  # A bucket's objects have the names of a folder's files.
COMMITS = _LAYOUT.commits.name
_FOOTER_BYTES = 4096  # The end of a commit holds its seal.


def commit_name(number: int) -> str:
    return _LAYOUT.path(number).as_posix()


def part_name(part: Part) -> str:
    return _LAYOUT.part_path(part.seal).as_posix()


def newest_number(objects: Objects) -> int:
    """The highest number that a commit in the bucket has."""
    for folder in reversed(objects.folders(COMMITS)):
        if Path(folder).name.isdigit():
            newest = max((number_in(Path(name).name) or 0 for name in objects.sizes(folder)), default=0)
            if newest:
                return newest
    return 0


def _missing(objects: Objects, name: str) -> DamagedLedger:
    return DamagedLedger(f"{objects.where(name)} is missing: it expired, or was deleted.")


def download(objects: Objects, name: str) -> Blob:
    """A commit or a part that must be there."""
    data = objects.get(name)
    if data is None:
        raise _missing(objects, name)
    return Blob(data, objects.where(name))


class Follower:
    """A reader of the bucket. `known` are links that the mirror holds; with None, it trusts nothing in the mirror."""

    def __init__(self, objects: Objects, mirror: Mirror, known: Chain | None) -> None:
        self.chain = Chain()
        for link in known.links if known else ():
            self.chain.add(link)
        self._objects = objects
        self._mirror = mirror
        self._trusts_mirror = known is not None
        self._listed_at = -math.inf

    def catch_up(self) -> None:
        while self._trusts_mirror and self._mirror.path(self.chain.head + 1).exists():
            number = self.chain.head + 1
            self.chain.extend(self._mirror.read(number).footer, str(self._mirror.path(number)))
        if time.monotonic() - self._listed_at >= mirrored.CHECK_EVERY_S:
            self._take_all_listed()
        while True:
            name = commit_name(self.chain.head + 1)
            data = self._objects.get(name)
            if data is None:
                return
            self._take(Blob(data, self._objects.where(name)))

    def _take_all_listed(self) -> None:
        """Reads all commits up to the newest that is listed. Only a listing shows a gap, which a writer would fill."""
        once_held = max(self._mirror.listed(self.chain.head), default=0)
        newest = newest_number(self._objects)
        if newest < once_held:
            raise DamagedLedger(
                f"{self._objects.address} has lost commits: it ends at {newest}, and once held {once_held}."
            )
        require_ends_kept(self._objects, self._mirror, self.chain.head)
        names = map(commit_name, range(self.chain.head + 1, newest + 1))
        for blob in self._objects.in_parallel(partial(download, self._objects), names):
            self._take(blob)
        self._trusts_mirror = True
        self._listed_at = time.monotonic()

    def _take(self, blob: Blob) -> None:
        number = self.chain.head + 1
        where = self._objects.where(commit_name(number))
        self.chain.require_fit(blob.footer, where)
        files = blob.footer.files
        lacking = [part for part in files if not (self._trusts_mirror and self._mirror.part_path(part.seal).exists())]
        for part in self._objects.in_parallel(self._download_part, lacking):
            self._mirror.keep_part(part)
        self._mirror.keep(number, blob)
        self.chain.extend(blob.footer, where)

    def _download_part(self, part: Part) -> Blob:
        blob = download(self._objects, part_name(part))
        if blob.footer.seal != part.seal:
            raise DamagedLedger(f"{self._objects.where(part_name(part))} was replaced by another object.")
        return blob


def require_ends_kept(objects: Objects, mirror: CommitStore, head: int) -> None:
    """Raises unless the first commit and the head are as in the mirror. Expiry takes one, an old backup the other."""
    for number in sorted({1, head}) if head else ():
        start = max(mirror.size(number) - _FOOTER_BYTES, 0)
        found = objects.get(commit_name(number), start)
        if found is None:
            raise _missing(objects, commit_name(number))
        if found != mirror.end_of(number, start):
            raise DamagedLedger(f"{objects.where(commit_name(number))} is another commit than it was.")
