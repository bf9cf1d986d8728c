"""RLER's lifecycle: propose rubrics from a group's rollouts, and keep those that tell the rollouts apart."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from ....schemas.event import Event
from ....schemas.facts import Proposal
from ....schemas.pair import Pair
from ....schemas.parts import SpreadLifecycle
from ..kinds import Lifecycle, OpenStep, Requirement, RunView
from ..missing_work import unanswered, unbroken
from ..needs import Need, WantedProposal
from ..numbers import mean
from ..pairs import proposed_pair
from ..rewards.weighted import whole_columns
from ..values import Group
from .own_rubrics import added_by, additions, counted, merged_by_task


class Pruning(NamedTuple):
    action: str
    cause: str
    variance: Fraction | None = None
    rank: int | None = None


def prune(scores: Mapping[str, Sequence[Fraction] | None], keep: int) -> dict[str, Pruning]:
    """Keeps the rubrics whose scores vary most, the older on a tie. One with under two scores stays, unranked."""
    judged = {id_: own for id_, own in scores.items() if own and len(own) > 1}
    variances = {id_: mean([score**2 for score in own]) - mean(own) ** 2 for id_, own in judged.items()}
    decided = dict.fromkeys(scores, Pruning("keep", "unjudged"))
    for rank, id_ in enumerate(sorted(variances, key=lambda id_: -variances[id_]), 1):
        if not variances[id_]:
            decided[id_] = Pruning("retire", "no spread", variances[id_])
        elif rank > keep:
            decided[id_] = Pruning("retire", f"outside the top {keep}", variances[id_], rank)
        else:
            decided[id_] = Pruning("keep", f"in the top {keep}", variances[id_], rank)
    return decided


class Spread(Lifecycle[SpreadLifecycle]):
    actor = "spread-lifecycle v1"

    @property
    def requires(self) -> Collection[Requirement]:
        return ("judge", "contrast") if self.settings.max_added else ("judge", "task rubrics")

    def before_judging(self, view: RunView, step: OpenStep) -> Need | None:
        limit = self.settings.max_added
        wanted: list[WantedProposal] = []
        for group in step.groups if limit else ():
            rollouts = unbroken(view, step, group)
            if len(rollouts) > 1 and len(added_by(self.actor, view, step, group)) < self.settings.ask_below:
                details = {"rubrics": step.rubrics_of(group)}
                wanted.append(WantedProposal("contrast", group.id, rollouts, limit, group.task, details))
        return unanswered(step, wanted) or additions(
            view, step, self._offers(step), self.actor, "proposed from a group's rollouts", retired_may_return=False
        )

    def _offers(self, step: OpenStep) -> Iterator[tuple[Group, Proposal, Pair]]:
        for group in step.groups:
            pairs = (proposed_pair(item) for item in step.items("contrast", group.id))
            signed = sorted((pair for pair in pairs if pair and abs(pair.weight) == 1), key=lambda pair: -pair.weight)
            for pair in signed[: self.settings.max_added]:
                yield group, step.proposals["contrast", group.id], pair

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        scores = view.scores(step.number)
        outcomes = view.outcomes(step.number)
        events: list[Event] = []
        for group in merged_by_task(step):
            rubrics = added_by(self.actor, view, step, group)
            columns = whole_columns(scores, unbroken(view, step, group), step.keys_of(group))
            own = {rubric.id: columns.get((rubric.id, rubric.version)) for rubric in rubrics}
            pruned = prune(own, self.settings.keep)
            for rubric in rubrics:
                action, cause, variance, rank = pruned[rubric.id]
                evidence = {
                    "group": group.id,
                    "scores": [float(score) for score in own[rubric.id] or ()],
                    "variance": None if variance is None else float(variance),
                    "rank": rank,
                    "keep": self.settings.keep,
                }
                fields = {"actor": self.actor, "action": action, "cause": cause, "evidence": evidence}
                events.append(counted(step, group, rubric, outcomes, **fields))
        return events
