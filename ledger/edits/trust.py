"""A person's decision on whether a judge's verdicts count."""

from collections.abc import Sequence
from typing import Literal

from ...schemas.decisions import TrustDecided
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.values import LARGEST_COUNT
from ..reports.names import known_judges, unknown_judge
from ..reports.scope import Scope
from ..rules.counting import distrusted_judges
from .transaction import EditTransaction

Steps = tuple[int, int] | None


def require_judge(scope: Scope, judge: str) -> None:
    if judge not in (known := known_judges(scope)):
        raise unknown_judge(scope, judge, known)


def _stances(trust: Sequence[TrustDecided], judge: str, steps: Steps) -> set[bool]:
    """Whether it is distrusted, on the steps where that can change."""
    first, last = steps or (0, LARGEST_COUNT)
    edges = {first, *(step for one in trust for step in (one.first_step or 0, (one.last_step or 0) + 1))}
    return {judge in distrusted_judges(trust, step) for step in edges if first <= step <= last}


def set_trust(edit: EditTransaction, judge: str, steps: Steps, action: Literal["distrust", "trust"]) -> list[Event]:
    if _stances(edit.trust, judge, steps) == {action == "distrust"}:
        where = f"steps {steps[0]}-{steps[1]}" if steps else "every step"
        raise BadInput(f"The judge {judge!r} is already {action}ed on {where}.")
    first, last = steps or (None, None)
    if action == "distrust" and edit.settings and (last is None or last > edit.scope.run["step"]):
        edit.note("This also covers steps that the run has not made yet.")
    return [TrustDecided(actor=edit.actor, judge=judge, action=action, first_step=first, last_step=last)]
