"""The catalogue's reflector, which also writes tasks' criteria and coaches, from the simulated transcripts."""

from collections import Counter
from typing import Any

from ...judges.catalogue import CatalogueReflector
from ...schemas.calls import CoachRequest, CriteriaRequest
from ...schemas.pair import Pair
from .generator import ADVICE
from .world import Transcript, as_fault

_POINTS_OF_ADVICE = 2


class SimulatedReflector(CatalogueReflector):
    def _uncovered(self, request: CriteriaRequest, *, discriminating: bool) -> list[Pair]:
        """Behaviours that no rubric is about yet: those on which the rollouts differ, or else those they agree on."""
        transcripts = [Transcript.of(rollout) for rollout in request.rollouts]
        did, skipped = ({id_ for transcript in transcripts for id_ in transcript[side]} for side in (0, 1))
        wanted = did & skipped if discriminating else did ^ skipped
        judged = " ".join(one.criterion for one in request.rubrics)
        return [pair for id_, pair in self.pairs.items() if id_ in wanted and pair.criterion not in judged]

    def contrast(self, request: CriteriaRequest) -> list[dict[str, Any]]:
        """Criteria that tell the rollouts apart and, as a model would offer, one that does not."""
        found = [*self._uncovered(request, discriminating=False)[:1], *self._uncovered(request, discriminating=True)][
            : request.limit
        ]
        pairs = (as_fault(pair) if number % 3 == 2 else pair for number, pair in enumerate(found))
        return [{"title": pair.id, "description": pair.criterion, "weight": pair.weight} for pair in pairs]

    def elicit(self, request: CriteriaRequest) -> list[dict[str, Any]]:
        found = self._uncovered(request, discriminating=True)[:1]
        return [{"title": pair.id, "criterion": pair.criterion, "weight": 1} for pair in found]

    def merge(self, request: CriteriaRequest) -> list[dict[str, Any]]:
        counts = Counter(item["criterion"] for item in request.criteria)
        merged = {one["criterion"]: {**one, "weight": counts[one["criterion"]]} for one in request.criteria}
        return list(merged.values())

    def coach(self, request: CoachRequest) -> str:
        if request.role == "generator":
            return ADVICE
        verdicts = (verdict for attempt in request.attempts for verdict in attempt.get("verdicts", {}).items())
        failed = Counter(criterion for criterion, outcome in verdicts if outcome == "fail")
        return " ".join(["Keep in mind:", *(criterion for criterion, _ in failed.most_common(_POINTS_OF_ADVICE))])
