"""The log of a folder: whoever links a file to the next number has made that commit."""

from collections import OrderedDict
from collections.abc import Callable, Collection
from pathlib import Path

from ...schemas.errors import BadInput
from .base import Log, Offer, no_ledger
from .blob import Blob, Part
from .disk import durable_file, make_folder, sweep
from .mirror import is_mirror
from .store import CommitStore

_MOST_COMMITS_KEPT = 128
_MOST_BYTES_KEPT = 16 << 20


def _require_ledger(store: CommitStore, *, may_be_new: bool) -> None:
    folder = store.folder
    if store.commits.is_dir():
        return
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file, and a ledger is a folder.")
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    if store.commits.is_dir():  # Another process has just made it.
        return
    if any(not name.startswith(".") and name != "lost+found" for name in names):
        raise BadInput(f"{folder} is not a ledger: it holds other files, and no 'commits' folder.")
    if not may_be_new:
        raise BadInput(no_ledger(folder))


class FileLog(Log):
    """A log whose commits are the numbered files of a folder."""

    def __init__(self, folder: Path, *, may_be_new: bool) -> None:
        super().__init__(str(folder), CommitStore(folder))
        _require_ledger(self.store, may_be_new=may_be_new)
        self._recent: OrderedDict[int, Blob] = OrderedDict()
        self._recent_bytes = 0

    def create(self) -> None:
        make_folder(self.store.commits)

    def catch_up(self) -> int:
        self.store.settle()
        while self.store.path(self.chain.head + 1).exists():
            self._extend(self.store.read(self.chain.head + 1))
        return self.chain.head

    def read(self, number: int) -> Blob:
        return self._recent.get(number) or self.store.read(number)

    def _extend(self, blob: Blob) -> None:
        """Adds the next commit to the chain. It is kept for a while, since an index or a query is about to need it."""
        number = self.chain.head + 1
        self.chain.extend(blob.footer, str(self.store.path(number)))
        self._recent[number] = blob
        self._recent_bytes += len(blob.data)
        while self._recent and (len(self._recent) > _MOST_COMMITS_KEPT or self._recent_bytes > _MOST_BYTES_KEPT):
            _, oldest = self._recent.popitem(last=False)
            self._recent_bytes -= len(oldest.data)

    def close(self) -> None:
        self._recent.clear()
        self._recent_bytes = 0

    def read_again(self) -> None:
        """The folder is the record."""

    def forget_parts(self, parts: Collection[Part]) -> None:
        for part in parts:
            self.store.part_path(part.seal).unlink(missing_ok=True)

    def _land(self, offer: Offer, admit: Callable[[], int | None]) -> int:
        self._prepare_to_write()
        if offer.parts:
            self.store.link_parts({part.seal: file for part, file in offer.parts.items()})
        with durable_file(self.store.commits, offer.blob.data) as file:
            while not self.store.link(file, self.chain.head + 1):
                earlier = admit()
                if earlier is not None:
                    return earlier
        self._extend(offer.blob)
        return self.chain.head

    def _prepare_to_write(self) -> None:
        if self.has_written:
            return
        if is_mirror(self.folder):
            raise BadInput(
                f"{self.folder} mirrors a Kafka topic or a bucket, and can only be read. "
                "Write to its address, or make a ledger of it with rubricdb copy."
            )
        self.create()
        sweep(self.store.commits)
        self.has_written = True
