"""How any judge's view of a reflector's candidate rubric enters a diagnosis."""

from ..schemas.calls import Finding, Judgement
from ..schemas.facts import Rubric


def findings_on(candidate: Rubric, judgement: Judgement) -> list[Finding]:
    """A fail is a fault and a pass a strategy. Any other outcome shows nothing."""
    if judgement.outcome not in ("pass", "fail"):
        return []
    kind = "fault" if judgement.outcome == "fail" else "strategy"
    return [Finding(kind, candidate.capability, judgement.reason or candidate.criterion, candidate.id)]
