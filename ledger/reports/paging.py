"""One page of a long report, in a chosen order."""

from collections.abc import Collection
from typing import NamedTuple

from ...schemas.errors import BadInput


class Page(NamedTuple):
    """`size` rows after the first `skip`, by the field `sort`, or else in the report's own order."""

    size: int
    skip: int = 0
    sort: str | None = None
    descending: bool = False

    def order_by(self, fields: Collection[str], ties: str) -> str:
        """SQL for the order. `ties` is the report's own, which must tell any two rows apart, or pages would overlap."""
        if self.sort is None:
            return f"ORDER BY {ties}"
        if self.sort not in fields:
            raise BadInput(f"These rows cannot be sorted by {self.sort!r}. Choose from {', '.join(fields)}.")
        return f'ORDER BY "{self.sort}" {"DESC" if self.descending else "ASC"} NULLS LAST, {ties}'

    @property
    def limit(self) -> str:
        return f"LIMIT {self.size:d} OFFSET {self.skip:d}"
