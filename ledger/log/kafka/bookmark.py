"""How far a host has read a topic. It only saves time: without one, reading starts afresh."""

import json
from contextlib import suppress
from typing import NamedTuple

from ..disk import temporary_path
from ..mirror import BOOKMARK, Mirror


class Bookmark(NamedTuple):
    """A record that was read, and the chain after it."""

    offset: int
    key: str
    commits: int
    chain: str


def read_bookmark(mirror: Mirror) -> Bookmark | None:
    try:
        found = Bookmark(**json.loads((mirror.folder / BOOKMARK).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return found if tuple(map(type, found)) == (int, str, int, str) and min(found[0], found[2]) >= 0 else None


def keep_bookmark(mirror: Mirror, bookmark: Bookmark) -> None:
    file = temporary_path(mirror.commits)
    with suppress(OSError):
        try:
            file.write_text(json.dumps(bookmark._asdict()), "utf-8")
            file.replace(mirror.folder / BOOKMARK)
        finally:
            file.unlink(missing_ok=True)
