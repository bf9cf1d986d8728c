"""Overlaps the steps of an import on a second thread. Arrow, DuckDB and the disk all release the GIL."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import pyarrow as pa

T = TypeVar("T")
_MOST_OVERLAPPED_BYTES = 64 * 2**20  # A batch of huge rows is worked on alone, to bound the memory.


def read_ahead(items: Iterator[T], size: Callable[[T], int]) -> Generator[T, None, None]:
    """Makes each next item while the caller works on the last. Close it, to wait for the thread."""
    with ThreadPoolExecutor(1) as thread:
        item = next(items, None)
        while item is not None:
            if size(item) < _MOST_OVERLAPPED_BYTES:
                coming = thread.submit(next, items, None)
                yield item
                item = coming.result()
            else:
                pa.default_memory_pool().release_unused()
                yield item
                pa.default_memory_pool().release_unused()
                item = next(items, None)


class WriteBehind:
    """Runs one job at a time while the caller goes on. A job's error is raised by the next `start` or `wait`."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._last: Future[Any] | None = None

    def start(self, job: Callable[[], Any], size: int) -> None:
        self.wait()
        self._last = self._thread.submit(job)
        if size >= _MOST_OVERLAPPED_BYTES:
            self.wait()

    def wait(self) -> None:
        if self._last is not None:
            self._last.result()

    def close(self) -> None:
        self._thread.shutdown()
