"""Scores and columns that count a fault, such as `timed_out`, where 0 is the good value."""

import re
from functools import lru_cache

from ..files.source import Source

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_FAULT = re.compile(
    r"(.* )?(errors?|errored|time ?out|timed out|fail|failed|failures?|exception|crash|crashed|truncated|aborted"
    r"|exceeded|violations?|penalty|invalid( \w+)?)( flag| rate)?"
)
_NEGATIONS = {"no", "not", "non", "without", "avoids"}


@lru_cache(maxsize=4096)
def sounds_like_fault(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name[-200:])]
    return _NEGATIONS.isdisjoint(words) and bool(_FAULT.fullmatch(" ".join(words)))


def is_unnamed_fault(source: Source, name: str) -> bool:
    """Whether a column sounds like a fault that the user did not name. It is then no rubric, with a warning."""
    if name in source.reading.faults or not sounds_like_fault(name):
        return False
    source.warn(
        f"fault {name}",
        f"{source.path}: {name!r:.80} sounds like a fault, so it is a term and no rubric. "
        "To have it fail where it is true or 1, import with --fault and its name.",
    )
    return True


def is_fault(source: Source, name: str) -> bool:
    """Whether the user named this a fault. One that only sounds like one is warned of."""
    if name in source.reading.faults:
        source.reading.faults_found.add(name)
        return True
    if sounds_like_fault(name):
        source.warn(
            f"fault {name}",
            f"{source.path}: {name!r:.80} sounds like a fault, but passes where it is true or 1. "
            "If it is one, import with --fault and its name.",
        )
    return False
