"""The objects under a prefix. Each request is repeated while the bucket is away."""

import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from obstore.exceptions import AlreadyExistsError, BaseError

from ..patience import Patience, Transient
from ..pieces import in_threads
from .address import BucketAddress
from .failures import ignores_the_condition, status, translated
from .providers import PATIENCE, require_no_fork, store_of

T = TypeVar("T")
R = TypeVar("R")
_AT_ONCE = 8
CHUNK_BYTES = 8 * 2**20
_MOST_CHUNKS = 5000  # S3 takes an object in up to 10,000.
_FAILURES = (BaseError, FileNotFoundError, NotImplementedError)
_PAST_THE_END = 416


class Objects:
    """A client of one prefix. Names are relative to it."""

    def __init__(self, address: BucketAddress) -> None:
        self.address = address
        self.patience = Patience(address, PATIENCE)
        self._store = store_of(address)

    def where(self, name: str) -> str:
        return f"{self.address}/{name}"

    def in_parallel(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """As `map`, for work that makes requests."""
        return in_threads(work, items, _AT_ONCE, self.patience.give_up)

    def get(self, name: str, start: int = 0, end: int | None = None) -> bytes | None:
        """An object's bytes, or None if there is none."""
        return self._ask(lambda: self._get(name, start, end))

    def size(self, name: str) -> int | None:
        def head() -> int | None:
            with suppress(FileNotFoundError):
                return self._store.head(self.address.key(name))["size"]
            return None

        return self._ask(head)

    def sizes(self, folder: str = "") -> dict[str, int]:
        """The size of each object under a folder, at any depth, by its name."""
        listed = self._ask(lambda: self._store.list(self.address.key(folder)).collect())
        return {self._name(entry["path"]): entry["size"] for entry in listed}

    def first_page(self, folder: str = "") -> dict[str, int]:
        """As `sizes`, but only the first few, since a prefix may hold millions."""
        listed = self._ask(lambda: next(iter(self._store.list(self.address.key(folder))), []))
        return {self._name(entry["path"]): entry["size"] for entry in listed}

    def folders(self, folder: str = "") -> list[str]:
        listed = self._ask(lambda: self._store.list_with_delimiter(self.address.key(folder)))
        return sorted(map(self._name, listed["common_prefixes"]))

    def put(self, name: str, file: Path) -> None:
        """Uploads a file over whatever has that name. An object is whole or absent."""
        chunk = max(CHUNK_BYTES, file.stat().st_size // _MOST_CHUNKS)
        self._ask(lambda: self._store.put(self.address.key(name), file, chunk_size=chunk, max_concurrency=_AT_ONCE))

    def put_if_absent(self, name: str, data: bytes) -> bool:
        """Whether the object is now these bytes. If not, another writer has got there first."""

        def put() -> bool:
            try:
                self._store.put(self.address.key(name), data, mode="create")
            except _FAILURES as error:
                # No error tells whether it was stored: "exists" may be a retry that met its own object, or no object.
                found = self._get(name)
                if found is None:  # It may still land, so the same bytes go to the same key again.
                    raise error from None
                return found == data
            return True

        return self._ask(put)

    def require_put_if_absent(self, name: str) -> None:
        """Makes this object unless it is there, and raises if the server then lets it be made again."""

        def is_made() -> bool:
            data = uuid.uuid4().hex.encode()
            try:
                self._store.put(self.address.key(name), data, mode="create")
            except AlreadyExistsError as error:
                found = self._get(name)
                if found is None or "ConditionalRequestConflict" in str(error):  # That says nothing of the condition.
                    raise Transient("it answered that another put was under way") from None
                return found == data
            return True

        if self._ask(is_made) and self._ask(is_made):
            self.delete([name])
            raise ignores_the_condition(self.address)

    def delete(self, names: Collection[str]) -> None:
        def delete(name: str) -> None:
            with suppress(FileNotFoundError):
                self._store.delete(self.address.key(name))

        for name in names:
            self._ask(lambda name=name: delete(name))

    def _name(self, key: str) -> str:
        return key.removeprefix(self.address.prefix).strip("/")

    def _get(self, name: str, start: int = 0, end: int | None = None) -> bytes | None:
        key = self.address.key(name)
        try:
            if end is not None:
                return self._store.get_range(key, start=start, end=end).to_bytes()
            return self._store.get(key, options={"range": {"offset": start}} if start else None).bytes().to_bytes()
        except FileNotFoundError:
            return None
        except BaseError as error:
            if status(error) == _PAST_THE_END:
                return b""
            raise

    def _ask(self, request: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return request()
            except _FAILURES as error:
                raise translated(self.address, error) from None

        require_no_fork()
        return self.patience.ask(attempt)
