"""Moves a folder, such as a checkpoint, to and from a bucket. Each call copies only what the other side lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from ..disk import files_in, replacing
from .address import BucketAddress
from .objects import CHUNK_BYTES, Objects

_INCOMPLETE = ".incomplete"  # It is there while a folder is being uploaded or deleted, and stays if that is cut short.


class Tree:
    """The objects under an address, as a folder that is whole or absent. An object at the address is a lone file."""

    def __init__(self, address: str) -> None:
        self._objects = Objects(BucketAddress.parse(address))

    def children(self) -> list[str]:
        """The names of the folders in it."""
        return self._objects.folders()

    def sizes(self) -> dict[str, int]:
        """The size of each file, by its name within the folder. There are none unless it is whole."""
        listed = self._listed()
        return {} if _INCOMPLETE in listed else listed

    def require_writable(self) -> None:
        """Raises within seconds if an object cannot be put here."""
        with self._objects.patience.opening():
            self._objects.put_if_absent(_INCOMPLETE, b"")
            self._objects.delete([_INCOMPLETE])

    def upload(self, path: Path) -> None:
        if path.is_file():
            return self._objects.put("", path)
        held = self._listed()
        with self._marked_incomplete():
            for name, file in files_in(path).items():
                if held.get(name) != file.stat().st_size:
                    self._objects.put(name, file)

    def download(self, path: Path, *, top_only: bool = False) -> None:
        """With `top_only`, it leaves out the folders within."""
        for name, size in self.sizes().items():
            file = path / name
            if not (top_only and "/" in name) and not file.exists():
                self._download(name, size, file)

    def delete(self) -> None:
        with self._marked_incomplete():
            self._objects.delete(self._listed().keys() - {_INCOMPLETE})

    @contextmanager
    def _marked_incomplete(self) -> Iterator[None]:
        self._objects.put_if_absent(_INCOMPLETE, b"")
        yield
        self._objects.delete([_INCOMPLETE])

    def _listed(self) -> dict[str, int]:
        found = {name: size for name, size in self._objects.sizes().items() if name}
        if found:
            folders = {str(parent) for name in found for parent in PurePosixPath(name).parents}
            return {name: size for name, size in found.items() if name not in folders}  # Some tools make them objects.
        size = self._objects.size("")
        return {} if size is None else {"": size}

    def _download(self, name: str, size: int, file: Path) -> None:
        """Downloads one file, in ranges, since one request has a limit on its time."""

        def chunk_at(start: int) -> bytes:
            end = min(start + CHUNK_BYTES, size)
            data = self._objects.get(name, start, end)
            if data is None or len(data) != end - start:
                raise FileNotFoundError(f"{self._objects.address} was deleted while it was being read. Start again.")
            return data

        chunks = self._objects.in_parallel(chunk_at, range(0, size, CHUNK_BYTES))
        with replacing(file) as temporary, temporary.open("wb") as target:
            target.writelines(chunks)
