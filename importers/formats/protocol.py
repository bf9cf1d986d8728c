"""What a module must have to be a format."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from ...schemas.facts import Fact
from ..files.source import Source


class Entry(NamedTuple):
    """The facts of one record. Its `place` starts with the file's path, and is kept with its rollouts.

    A task or a rubric may be given again with every rollout: the first of each id is kept.
    """

    place: str
    facts: Sequence[Fact]


class Format(Protocol):
    """A module that reads another tool's logs. List it in `FORMATS`."""

    NAME: str
    LACKS: str  # What its files do not hold, to follow "It holds no ".

    def recognises(self, source: Source, /) -> bool:
        """Whether it reads this file or folder. A folder that no format takes is searched."""
        ...

    def read(self, source: Source, /) -> Iterator[Entry]:
        """Streams the entries. With `--format`, it is also given files that it did not recognise."""
        ...
