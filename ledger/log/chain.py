"""The commits so far, with the rules for what may follow them."""

from hashlib import sha256
from typing import NamedTuple

from ...schemas.errors import DamagedLedger, DriverReplaced
from .blob import Footer
from .keys import parse_claim, run_key

_ORIGIN = "0" * 64


class Link(NamedTuple):
    """One commit in the chain."""

    number: int
    key: str
    seal: str
    chain: str
    events: int


class Chain:
    """The hash chain of the commits read so far, with their idempotency keys and each run's newest fencing token."""

    def __init__(self) -> None:
        self.links: list[Link] = []
        self._events_up_to = [0]
        self._numbers_by_key: dict[str, int] = {}
        self._newest_claims: dict[str, int] = {}

    @property
    def head(self) -> int:
        return len(self.links)

    def hash_at(self, number: int) -> str:
        return self.links[number - 1].chain if number else _ORIGIN

    def events_after(self, number: int) -> int:
        return self._events_up_to[self.head] - self._events_up_to[number]

    def number_of(self, key: str) -> int | None:
        return self._numbers_by_key.get(key)

    def newest_claim(self, run: str) -> int:
        return self._newest_claims.get(run_key(run), 0)

    def is_current(self, driver: str | None) -> bool:
        claim = parse_claim(driver) if driver else None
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
        if footer.key in self._numbers_by_key:
            raise DamagedLedger(f"{where} repeats commit {self._numbers_by_key[footer.key]}.")

    def extend(self, footer: Footer, where: str) -> None:
        self.require_fit(footer, where)
        chain = sha256((self.hash_at(self.head) + footer.seal).encode()).hexdigest()
        self.add(Link(self.head + 1, footer.key, footer.seal, chain, footer.events))

    def add(self, link: Link) -> None:
        """Take a link that was checked before."""
        self._events_up_to[self.head + 1 :] = [self._events_up_to[self.head] + link.events]
        self.links.append(link)
        self._numbers_by_key[link.key] = link.number
        if claim := parse_claim(link.key):
            self._newest_claims[claim[0]] = claim[1]
