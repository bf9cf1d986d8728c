"""A reflector with no model: it invents nothing, and only picks from pairs that were written beforehand."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..schemas.calls import PairRequest, RefineRequest
from ..schemas.facts import Rubric
from ..schemas.pair import Pair, ProposedPair, pair_list


class CatalogueReflector:
    """Proposes a pair once at least `min_share` of the window's diagnoses show its fault, the commonest first."""

    label = "catalogue (no model)"

    def __init__(self, pairs: Iterable[Pair | Mapping[str, Any]], min_share: float = 0.1) -> None:
        self.pairs = {pair.id: pair for pair in pair_list(pairs, "the catalogue")}
        self.min_share = min_share
        self.candidates: list[Rubric] = [pair.as_rubric() for pair in self.pairs.values()]

    def propose(self, request: PairRequest) -> list[ProposedPair]:
        in_pool = {rubric.origin or rubric.id for rubric in request.pool}
        faults = {
            rollout: {finding.candidate for finding in findings if finding.kind == "fault"}
            for rollout, findings in request.diagnoses.items()
        }
        proposals = []
        for pair in self.pairs.values():
            faulty = [rollout for rollout, shown in faults.items() if pair.id in shown]
            if faulty and len(faulty) / len(faults) >= self.min_share and pair.id not in in_pool:
                clean = [rollout for rollout, shown in faults.items() if pair.id not in shown]
                proposals.append(ProposedPair(**pair.model_dump(), evidence=faulty, counterexamples=clean[:1]))
        return sorted(proposals, key=lambda proposal: -len(proposal.evidence))[: request.limit]

    def refine(self, request: RefineRequest) -> str | None:
        """The catalogue's next wording of the skill, if rollouts failed in spite of this one."""
        pair = self.pairs.get(request.rubric.origin or request.rubric.id)
        if pair is None or not request.failures:
            return None
        wordings = list(dict.fromkeys([pair.skill, *pair.refinements]))
        current = request.skill.text
        later = wordings[wordings.index(current) + 1 :] if current in wordings else pair.refinements
        return later[0] if later else None
