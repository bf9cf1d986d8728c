"""What a log says of one rollout on one rubric, and how a score becomes an outcome."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...schemas.values import Outcome
from ..files.source import Source
from .fields import as_text, finite


class Check(NamedTuple):
    rubric: str
    outcome: Outcome
    reason: str | None = None
    score: float | None = None
    cause: str | None = None
    wording: Mapping[str, Any] | None = None  # The fields of its Rubric.


def from_score(source: Source, rubric: str, value: Any, reason: str | None = None) -> Check:
    score = finite(value)
    if score is None:
        source.warn(
            "no score", f"{source.path}: some scores, such as for {rubric!r:.80}, are no number. They count as errors."
        )
        return Check(rubric, "error", reason, cause=f"the score is {as_text(value) or 'missing':.200}")
    if score not in (0, 1):
        source.warn(
            "graded",
            f"{source.path}: some scores, such as for {rubric!r:.80}, are neither 0 nor 1. They pass at 1 or more.",
        )
    return Check(rubric, "pass" if score >= 1 else "fail", reason, score if 0 <= score <= 1 else None)


def from_flag(rubric: str, passed: bool | None, reason: str | None, wording: Mapping[str, Any]) -> Check:
    if passed is None:
        return Check(rubric, "error", reason, cause="the log holds no grade", wording=wording)
    return Check(rubric, "pass" if passed else "fail", reason, wording=wording)


def voided(rubric: str) -> Check:
    """Some tools give a rollout that broke a score of 0, which says nothing of the policy."""
    return Check(rubric, "error", cause="the rollout ended in an error")
