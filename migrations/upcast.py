"""The format version, and the upcasting of old events as they are read. Commits are never rewritten."""

from collections.abc import Callable

import pyarrow as pa

from ..schemas.columns import EVENT_TYPE_BY_TAG
from ..schemas.errors import NewerFormat
from ..schemas.event import Event

FORMAT_VERSION = 2
# What needs nothing of format 2 is written as format 1: a commit without pieces, a record without `by_ids`.
FIRST_FORMAT = 1


def _rubric_with_tags(table: pa.Table) -> pa.Table:
    return table.append_column("tags", pa.array([[]] * table.num_rows, pa.list_(pa.string())))


# (tag, version): turns a table of that version's fields into the next version's.
UPCASTERS: dict[tuple[str, int], Callable[[pa.Table], pa.Table]] = {("rubric", 1): _rubric_with_tags}


def require_known_format(version: int, where: str) -> None:
    if version > FORMAT_VERSION:
        raise NewerFormat(
            f"{where} has format {version}, and this release reads up to format {FORMAT_VERSION}. Upgrade rubricdb."
        )


def known_event_type(tag: str, version: int, where: str) -> type[Event]:
    event_type = EVENT_TYPE_BY_TAG.get(tag)
    if event_type is None or version > event_type.type_version:
        raise NewerFormat(
            f"{where} holds version {version} of the event {tag!r}, from a newer release. Upgrade rubricdb."
        )
    return event_type


def upcast(event_type: type[Event], version: int, table: pa.Table) -> pa.Table:
    for older in range(version, event_type.type_version):
        table = UPCASTERS[event_type.tag, older](table)
    return table
