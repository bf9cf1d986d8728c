"""Of several verdicts on one rollout and rubric, the one that counts."""

from collections.abc import Sequence
from typing import NamedTuple

from ...schemas.decisions import TrustDecided
from ...schemas.values import Outcome, is_person


class Opinion(NamedTuple):
    """One judge's verdict on a rollout and a rubric, without its reason."""

    judge: str
    outcome: Outcome
    score: float | None = None
    second_opinion: bool | None = None
    withdraws: bool = False  # Whether its author takes back their earlier verdicts by it.


def distrusted_judges(decisions: Sequence[TrustDecided], step: int) -> set[str]:
    """The judges whose latest trust decision on this step is to distrust them."""
    latest = {
        decision.judge: decision.action
        for decision in decisions
        if (decision.first_step or 0) <= step and (decision.last_step is None or step <= decision.last_step)
    }
    return {judge for judge, action in latest.items() if action == "distrust"}


def counting_opinion(opinions: Sequence[Opinion], order: Sequence[str], distrusted: set[str]) -> Opinion | None:
    """The verdict that counts, of `opinions` that are oldest first. `projections/views.py` has the same rule in SQL."""

    def precedence(opinion: Opinion) -> tuple[bool, bool, int, str]:
        judge = opinion.judge
        standing = (opinion.outcome == "error", bool(opinion.second_opinion))
        if is_person(judge):
            return *standing, -1, ""
        return *standing, order.index(judge) if judge in order else len(order), judge

    left_out = set(distrusted)
    standing: list[Opinion] = []
    for opinion in reversed(opinions):
        if opinion.judge not in left_out:
            standing.append(opinion)
        if opinion.withdraws:
            left_out.add(opinion.judge)
    return min(standing, key=precedence, default=None)
