"""What the logs of a topic and of a bucket do alike: they read every commit from a mirror on this host."""

import logging
import shlex
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol, TypeVar

from ...schemas.errors import BadInput, DamagedLedger
from .base import Log, no_ledger
from .blob import Blob, Part
from .chain import Chain
from .mirror import Mirror, mirrors_of
from .store import CommitStore

logger = logging.getLogger("rubricdb")

T = TypeVar("T")
# How often a reader makes sure that nothing was lost. A writer does so before each commit.
CHECK_EVERY_S = 5.0
_BEFORE_THE_FIRST_COMMIT = ".empty"


class AtRisk(BadInput):
    """The place of a ledger is set up so that it can lose commits."""


class Follower(Protocol):
    """A reader of the service that keeps each commit in the mirror."""

    chain: Chain

    def catch_up(self) -> None: ...


class MirroredLog(Log):
    """A log that a service keeps. `mirrors` names the folder of its mirrors."""

    def __init__(self, location: str, mirrors: str) -> None:
        self._mirrors = mirrors_of(mirrors)
        super().__init__(location, CommitStore(self._mirrors / _BEFORE_THE_FIRST_COMMIT))
        self._lock = threading.RLock()
        self._follower: Follower | None = None

    @abstractmethod
    def _exists(self) -> bool: ...

    @abstractmethod
    def _identity(self) -> str | None:
        """What tells this ledger from another that was at its address, or None while nothing has been sent."""

    @abstractmethod
    def _follow(self, mirror: Mirror, known: Chain | None) -> Follower:
        """A follower that goes on from the mirror, whose first links are `known`. With None it reads all again."""

    def _open(self, *, may_be_new: bool) -> None:
        try:
            with self._saying_how_to_restore():
                if not self._exists() and not may_be_new:
                    raise BadInput(no_ledger(self.location) + self._what_is_mirrored())
                self._mirror()
        except BaseException:
            self.close()
            raise

    def catch_up(self) -> int:
        with self._lock, self._saying_how_to_restore():
            mirror = self._mirror()
            if mirror is None:
                return 0
            try:
                self._follower = self._follower or self._follow(mirror, self.chain)
                mirror.require(self._follower.chain.head)
                self._follower.catch_up()
            except DamagedLedger:  # It may be the mirror that is damaged.
                self._follower = self._follow_afresh(mirror)
            found = self._follower.chain
            head = self.chain.head
            if found.head < head or found.hash_at(head) != self.chain.hash_at(head):
                raise DamagedLedger(f"{self.location} no longer holds commit {head}.")
            for link in found.links_after(head):
                self.chain.add(link, found.tags(link.number))
            return self.chain.head

    def read_again(self) -> None:
        with self._lock, self._saying_how_to_restore():
            mirror = self._mirror()
            if mirror is not None:
                self._follower = self._follow_afresh(mirror)

    def length(self, expected: int = 0) -> int:
        with suppress(DamagedLedger):
            length = self.store.length()
            if length >= expected:
                return length
        self.read_again()
        return self.store.length()

    def read(self, number: int) -> Blob:
        if number > self.chain.head and not self.store.path(number).exists():
            self.catch_up()
        return self._mending(lambda: self.store.read(number))

    def read_part(self, part: Part) -> Blob:
        return self._mending(lambda: self.store.read_part(part))

    def sync(self) -> None:
        """A commit is durable in the service before anyone can read it."""

    def _mending(self, read: Callable[[], T]) -> T:
        try:
            return read()
        except DamagedLedger:
            self.read_again()
            return read()

    def _follow_afresh(self, mirror: Mirror) -> Follower:
        mirror.create()
        follower = self._follow(mirror, None)
        follower.catch_up()
        return follower

    def _mirror(self) -> Mirror | None:
        """This host's mirror, or None while the ledger is absent or empty."""
        if not isinstance(self.store, Mirror):
            identity = self._identity()
            if identity is None:
                return None
            mirror = Mirror(self._mirrors / identity)
            mirror.create()
            self.store = mirror
        return self.store

    def _warn_if_it_once_existed(self) -> None:
        mirrored = self._what_is_mirrored()
        if mirrored:
            logger.warning("%s does not exist, and starts as a new ledger.%s", self.location, mirrored)

    def _what_is_mirrored(self) -> str:
        stores = [self.store] if isinstance(self.store, Mirror) else map(CommitStore, self._mirrors.glob("[!.]*/"))
        folders = [str(store.folder) for store in stores if store.path(1).exists()]
        if not folders:
            return ""
        return f" What this host has read of it is in {' and '.join(folders)}. {self._how_to_restore(*folders)}"

    def _how_to_restore(self, *folders: str) -> str:
        mirror = shlex.quote(folders[0]) if len(folders) == 1 else "MIRROR"
        destination = shlex.quote(f"{self.location}-restored")
        command = f"rubricdb copy {destination} --ledger {mirror}"
        return f"To restore it, run this on the host whose mirror is longest: {command}"

    @contextmanager
    def _saying_how_to_restore(self) -> Iterator[None]:
        try:
            yield
        except DamagedLedger as error:
            advice = self._what_is_mirrored() or f" {self._how_to_restore()}"
            raise DamagedLedger(f"{error}{advice}") from None
        except AtRisk as error:
            raise BadInput(f"{error}{self._what_is_mirrored()}") from None
