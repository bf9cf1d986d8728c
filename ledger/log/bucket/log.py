"""The log of a bucket: whoever puts an object at the next number, where there is none, has made that commit."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path, PurePosixPath

from ....schemas.errors import BadInput, DamagedLedger, RubricdbError
from ..base import CLOSED, Offer
from ..blob import Part
from ..chain import Chain
from ..mirror import Mirror
from ..mirrored import MirroredLog
from .address import BucketAddress
from .follower import COMMITS, Follower, commit_name, download, newest_number, part_name, require_ends_kept
from .objects import Objects

_MARK = f"{COMMITS}/.ledger"  # Random bytes. A bucket has no empty folders, and a ledger may have no commits.


def _name_of_mirrors(address: BucketAddress) -> str:
    """The name of the folder that holds an address's mirrors. It has a '+', which no topic's name has."""
    return f"{address.scheme}+{address.bucket[:63]}+{sha256(str(address).encode()).hexdigest()[:12]}"


class BucketLog(MirroredLog):
    """A log in a bucket. A ledger that is made again at the same address gets another mirror."""

    def __init__(self, address: BucketAddress, *, may_be_new: bool) -> None:
        super().__init__(str(address), _name_of_mirrors(address))
        self._objects = Objects(address)
        self._is_closed = False
        self._was_found = False
        with self._objects.patience.opening():
            self._open(may_be_new=may_be_new)

    @property
    def home(self) -> str:
        return self.location

    def create(self) -> None:
        if not self._exists():
            self._prepare_to_write()

    def close(self) -> None:
        self._is_closed = True

    def forget_parts(self, parts: Collection[Part]) -> None:
        with suppress(RubricdbError):  # They only take up room.
            self._objects.delete([part_name(part) for part in parts])

    def _exists(self) -> bool:
        self._was_found = self._was_found or bool(self._objects.first_page(COMMITS))
        if self._was_found:
            return True
        # A cloud's console makes a folder as an empty object.
        others = [PurePosixPath(name) for name, size in self._objects.first_page().items() if size]
        if any(not path.parts[0].startswith(".") and path.parts[0] != COMMITS for path in others if path.parts):
            raise BadInput(
                f"{self.location} is not a ledger: it holds other objects, and no commits. Name a new prefix."
            )
        return False

    def _identity(self) -> str | None:
        if not newest_number(self._objects):
            return None
        # A copy has its source's first commit, and a folder that was uploaded by other means has no mark.
        first = download(self._objects, commit_name(1))
        return sha256(first.footer.seal.encode() + (self._objects.get(_MARK) or b"")).hexdigest()[:32]

    def _follow(self, mirror: Mirror, known: Chain | None) -> Follower:
        return Follower(self._objects, mirror, known)

    def _prepare_to_write(self) -> None:
        if self._is_closed:
            raise BadInput(CLOSED)
        if not self.has_written:
            if not self._exists():
                self._warn_if_it_once_existed()
            self._objects.require_put_if_absent(_MARK)
            self.has_written = True

    def _land(self, offer: Offer, admit: Callable[[], int | None]) -> int:
        with self._lock:
            self._prepare_to_write()
            self._require_no_loss()
            self._upload(offer.parts)
            number = offer.number or offer.blob.footer.seen + 1
            while not self._objects.put_if_absent(commit_name(number), offer.blob.data):
                earlier = admit()
                if earlier is not None:
                    return earlier
                number = self.chain.head + 1
            mirror = self._mirror()
            if mirror is None:
                raise DamagedLedger(f"{self.location} acknowledged a commit, and does not hold it.")
            if offer.parts:
                mirror.link_parts({part.seal: file for part, file in offer.parts.items()})
            mirror.keep(number, offer.blob)
            self.catch_up()
            return number

    def _upload(self, parts: Mapping[Part, Path]) -> None:
        uploads = self._objects.in_parallel(lambda part: self._objects.put(part_name(part), parts[part]), parts)
        list(uploads)

    def _require_no_loss(self) -> None:
        try:
            require_ends_kept(self._objects, self.store, self.chain.head)
        except DamagedLedger:  # It may be the mirror that is damaged.
            self.read_again()
