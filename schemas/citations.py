"""How a verdict cites messages: as `[M3]` in its reason, where a recorded transcript's first message is `[M1]`."""

import re
from collections.abc import Iterable, Mapping

_CITATION = re.compile(r" ?\[M(\d{1,9})\]")


def cited_in(reason: str | None) -> list[int]:
    """The positions of the messages that a reason cites, in order."""
    return sorted({int(number) for number in _CITATION.findall(reason or "")})


def split_at_citations(reason: str) -> list[str | int]:
    """A reason's text and, as numbers between its pieces, the positions that it cites."""
    return [int(piece) if n % 2 else piece for n, piece in enumerate(_CITATION.split(reason))]


def citing(reason: str | None, positions: Iterable[int]) -> str | None:
    """The reason, followed by those of these citations that it lacks."""
    added = sorted(set(positions) - set(cited_in(reason)))
    return " ".join(filter(None, [reason, *(f"[M{position}]" for position in added)])) or None


def renumbered(reason: str | None, positions: Mapping[int, int]) -> str | None:
    """The reason with each citation moved to its place in `positions`. One of a message that is not there is cut."""

    def moved(match: re.Match[str]) -> str:
        position = positions.get(int(match[1]))
        return match[0].replace(match[1], str(position)) if position else ""

    return _CITATION.sub(moved, reason or "").strip() or None
