"""The upkeep of a library of skills in two tiers. Among equal utilities, the older skill is taken."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ....schemas.parts import TiersLifecycle
from ..numbers import exact

Tier = Literal["cache", "reservoir"]


@dataclass
class Entry:
    id: str
    tier: Tier | None  # None once it is deleted.
    utility: float
    uses: int = 0


class Change(NamedTuple):
    entry: Entry
    action: str
    cause: str
    evidence: dict[str, Any]


def updated_utility(utility: float, reward: float, settings: TiersLifecycle) -> float:
    return round((1 - settings.rate) * utility + settings.rate * reward, 12)


def _utility(entry: Entry) -> float:
    return entry.utility


def _move(entry: Entry, to: Tier, cause: str, rival: Entry | None = None) -> Change:
    evidence: dict[str, Any] = {"from": entry.tier, "to": to}
    entry.tier = to
    return Change(
        entry, "move", cause, evidence | ({"rival": rival.id, "rival_utility": rival.utility} if rival else {})
    )


def _delete(entry: Entry, cause: str, **evidence: Any) -> Change:
    entry.tier = None
    return Change(entry, "delete", cause, evidence)


def upkeep(entries: list[Entry], settings: TiersLifecycle) -> Iterator[Change]:
    """The entries are oldest first. Each change is made as it is yielded."""

    def held(tier: Tier) -> list[Entry]:
        return [entry for entry in entries if entry.tier == tier]

    while len(cache := held("cache")) > settings.cache:
        worst, next_worst = sorted(cache, key=_utility)[:2]
        yield _move(worst, "reservoir", "the cache was full", next_worst)
    if not (reservoir := held("reservoir")):
        return
    best = max(reservoir, key=_utility)
    if cache and best.utility > (worst := min(cache, key=_utility)).utility:
        yield _move(best, "cache", "better than the cache's worst", worst)
        yield _move(worst, "reservoir", "worse than the reservoir's best", best)
    ascending = sorted(held("reservoir"), key=_utility)
    cutoff = ascending[max(0, math.floor(exact(settings.cutoff_share) * len(ascending)) - 1)].utility
    for entry in ascending:
        if entry.utility < cutoff and not entry.uses:
            yield _delete(entry, "unused, and below the cutoff", cutoff=cutoff)
    ascending = sorted(held("reservoir"), key=_utility)
    for entry in ascending[: max(0, len(ascending) - settings.reservoir)]:
        yield _delete(entry, "the reservoir was full", cutoff=cutoff)
