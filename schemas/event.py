"""The base class of everything that a ledger records."""

from datetime import datetime
from typing import ClassVar

from .values import Count, Frozen, Text


class Event(Frozen):
    """One immutable entry of a ledger. The ledger fills in `run`, `branch` and `time` (UTC)."""

    tag: ClassVar[str]
    table: ClassVar[str]
    type_version: ClassVar[int] = 1

    run: Text = ""
    branch: Count = 0
    step: Count = 0
    time: datetime | None = None
