"""The commits so far, with the rules for what may follow them."""

from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

import pyarrow as pa

from ...schemas.errors import DamagedLedger, DriverReplaced
from .blob import Footer
from .blocks import table_rows
from .keys import parse_claim, run_key

_ORIGIN = "0" * 64


class Link(NamedTuple):
    """One commit in the chain."""

    number: int
    key: str
    seal: str
    chain: str
    events: int


@cache
def _shared(tags: frozenset[str]) -> frozenset[str]:
    """One object for all the commits that have these types."""
    return tags


class Chain:
    """The hash chain of the commits read so far, with their idempotency keys and each run's newest fencing token.

    It may start from `older`, a table of links that were checked before. They become objects only when needed.
    """

    def __init__(self, older: pa.Table | None = None) -> None:
        self._older = older
        self._older_count = 0 if older is None else older.num_rows
        self._newer: list[Link] = []
        self._events_up_to = [0]  # Of the newer.
        self._numbers_by_key: dict[str, int] = {}
        self._keys_after = self._older_count  # The keys and claims of the commits after this one are known.
        self._newest_claims: dict[str, int] = {}
        self._tags: dict[int, frozenset[str]] = {}

    @property
    def head(self) -> int:
        return self._older_count + len(self._newer)

    @property
    def links(self) -> list[Link]:
        return self.links_after(0)

    def links_after(self, number: int) -> list[Link]:
        older = self._older_links(number, self._older_count - number)
        return older + self._newer[max(number - self._older_count, 0) :]

    def link(self, number: int) -> Link:
        if number > self._older_count:
            return self._newer[number - self._older_count - 1]
        return self._older_links(number - 1, 1)[0]

    def hash_at(self, number: int) -> str:
        return self.link(number).chain if number else _ORIGIN

    def events_after(self, number: int) -> int:
        if number < self._older_count:
            return sum(self._older_values("events", number, self._older_count)) + self._events_up_to[len(self._newer)]
        return self._events_up_to[len(self._newer)] - self._events_up_to[number - self._older_count]

    def tags(self, number: int) -> frozenset[str] | None:
        """The types of a commit's events, if its footer has been read."""
        return self._tags.get(number)

    def may_hold(self, number: int, tag: str) -> bool:
        tags = self._tags.get(number)
        return tags is None or tag in tags

    def number_of(self, key: str) -> int | None:
        self._learn_keys_after(0)
        return self._numbers_by_key.get(key)

    def newest_claim(self, run: str) -> int:
        self._learn_keys_after(0)
        return self._newest_claims.get(run_key(run), 0)

    def is_current(self, driver: str | None) -> bool:
        claim = parse_claim(driver) if driver else None
        if claim:
            self._learn_keys_after(0)
        return not claim or self._newest_claims.get(claim[0], 0) <= claim[1]

    def require_current(self, driver: str | None) -> None:
        if not self.is_current(driver):
            raise DriverReplaced("Another process has taken over this run, so this one stops. Nothing was lost.")

    def require_fit(self, footer: Footer, where: str) -> None:
        if footer.seen > self.head or footer.seen_chain != self.hash_at(footer.seen):
            raise DamagedLedger(
                f"{where} was written after other commits than those now before it: "
                "it, or an earlier one, was replaced or moved."
            )
        self._learn_keys_after(footer.seen)  # Its writer has held its key against the commits that it had seen.
        if footer.key in self._numbers_by_key:
            raise DamagedLedger(f"{where} repeats commit {self._numbers_by_key[footer.key]}.")

    def extend(self, footer: Footer, where: str) -> None:
        self.require_fit(footer, where)
        chain = sha256((self.hash_at(self.head) + footer.seal).encode()).hexdigest()
        self.add(Link(self.head + 1, footer.key, footer.seal, chain, footer.events), _shared(footer.tags))

    def add(self, link: Link, tags: frozenset[str] | None = None) -> None:
        """Takes a link that was checked before."""
        count = len(self._newer)
        self._events_up_to[count + 1 :] = [self._events_up_to[count] + link.events]
        if tags is not None:
            self._tags[link.number] = tags
        self._newer.append(link)
        self._numbers_by_key[link.key] = link.number
        self._take_claim(link.key)

    def _take_claim(self, key: str) -> None:
        claim = parse_claim(key)
        if claim:
            run, number = claim
            self._newest_claims[run] = max(number, self._newest_claims.get(run, 0))

    def _learn_keys_after(self, number: int) -> None:
        if number >= self._keys_after:
            return
        keys = self._older_values("key", number, self._keys_after)
        self._numbers_by_key.update((key, at) for at, key in enumerate(keys, number + 1))
        for key in keys:
            self._take_claim(key)
        self._keys_after = number

    def _older_values(self, field: str, after: int, last: int) -> list[Any]:
        return [] if self._older is None else self._older[field][after:last].to_pylist()

    def _older_links(self, after: int, count: int) -> list[Link]:
        if self._older is None or count <= 0:
            return []
        return [Link(*row) for row in table_rows(self._older.slice(after, count))]
