"""Judging a long transcript in overlapping windows: how it is cut, and how the windows' verdicts make one."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...schemas.calls import Judgement
from ...schemas.values import Message
from .transcript import as_text, shortened

_PIECES_TO_A_WINDOW = 5  # One of them is for the opening, and one is shared with the window before.
_PRECEDENCE = ("fail", "error", "pass", "not_applicable")


def _with_text(message: Message, text: str, **more: str) -> Message:
    return {name: message[name] for name in ("n", "role") if name in message} | more | {"content": text}


def _pieces(message: Message, longest: int) -> list[Message]:
    """The message, in parts if it is longer than that. Parts overlap, so that a cut hides no short phrase."""
    text = as_text(message)
    if len(text) <= longest:
        return [message]
    overlap = longest // 10
    starts = range(0, len(text) - overlap, longest - overlap)
    return [
        _with_text(message, text[start : start + longest], part=f"{number} of {len(starts)}")
        for number, start in enumerate(starts, 1)
    ]


def _opening(messages: Sequence[Message], room: int) -> list[Message]:
    """The system prompt and the user's first message, shortened to fit."""
    firsts = (next((one for one in messages if one.get("role") == role), None) for role in ("user", "system"))
    opening: list[Message] = []
    for message in filter(None, firsts):
        text = shortened(as_text(message), room if opening else room // 2)
        room = max(0, room - len(text))
        opening.insert(0, _with_text(message, text))
    return opening


def _spans(lengths: Sequence[int], room: int, overlap: int) -> Iterator[tuple[int, int]]:
    """Ranges of the pieces that each fit the room. Each starts with up to `overlap` characters of the one before."""
    start = 0
    used = 0
    for end, length in enumerate(lengths):
        if used + length > room:
            yield start, end
            start = end
            used = 0
            while used + lengths[start - 1] <= overlap:
                start -= 1
                used += lengths[start]
        used += length
    yield start, len(lengths)


def in_windows(messages: list[Message], size: int) -> list[list[Any]]:
    """The transcript as windows of about `size` characters, which together show all of it.

    Each after the first starts with the opening, so that the judge knows the task.
    """
    if sum(len(as_text(message)) for message in messages) <= size:
        return [messages]
    longest = size // _PIECES_TO_A_WINDOW
    pieces = [piece for message in messages for piece in _pieces(message, longest)]
    opening = _opening(messages, longest)
    spans = _spans([len(as_text(piece)) for piece in pieces], size - longest, longest)
    return [[*opening, "[messages left out]", *pieces[start:end]] if start else pieces[:end] for start, end in spans]


def is_decided(judgements: Sequence[Judgement]) -> bool:
    """Whether later windows need not be asked: a fail is final, and after an error they could prove no pass."""
    return any(one.outcome in ("fail", "error") for one in judgements)


def combined(judgements: Sequence[Judgement]) -> Judgement:
    """One verdict from those of the windows: a fail if any is, else an error, else the last pass."""
    return min(reversed(judgements), key=lambda one: _PRECEDENCE.index(one.outcome))


def carried_over(id_: str, judgements: Sequence[Judgement]) -> dict[str, Any]:
    """What the next window is told of a rubric: the verdict so far, and the latest note if that is another."""
    standing = combined(judgements)
    reasons = dict.fromkeys(filter(None, (standing.reason, judgements[-1].reason)))
    return {"id": id_, "so_far": "pass" if standing.outcome == "pass" else "undecided", "notes": list(reasons)}
