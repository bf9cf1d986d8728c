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


def standing_opinions(opinions: Sequence[Opinion]) -> list[Opinion]:
    """Those that their authors have not withdrawn since, newest first, and none of the withdrawals."""
    withdrew: set[str] = set()
    standing: list[Opinion] = []
    for opinion in reversed(opinions):
        if opinion.withdraws:
            withdrew.add(opinion.judge)
        elif opinion.judge not in withdrew:
            standing.append(opinion)
    return standing


def counting_opinion(opinions: Sequence[Opinion], order: Sequence[str], distrusted: set[str]) -> Opinion | None:
    """The verdict that counts, of `opinions` that are oldest first. `projections/views.py` has the same rule in SQL."""

    def precedence(opinion: Opinion) -> tuple[bool, bool, int, str]:
        judge = opinion.judge
        standing = (opinion.outcome == "error", bool(opinion.second_opinion))
        if is_person(judge):
            return *standing, -1, ""
        return *standing, order.index(judge) if judge in order else len(order), judge

    trusted = [opinion for opinion in standing_opinions(opinions) if opinion.judge not in distrusted]
    return min(trusted, key=precedence, default=None)
