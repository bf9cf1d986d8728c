"""OnlineRubrics' lifecycle: criteria from comparing the policy with the model it started as, for one step only."""

from collections.abc import Collection, Iterator
from typing import Any

from ....schemas.event import Event
from ....schemas.facts import Proposal
from ....schemas.pair import Pair
from ....schemas.parts import ElicitedLifecycle
from ..kinds import Lifecycle, OpenStep, Requirement, RunView
from ..missing_work import unanswered, unbroken, unplayed
from ..needs import Need, WantedProposal
from ..pairs import proposed_pair
from ..randomness import stream
from ..values import Group
from .own_rubrics import added_by, additions, counted, merged_by_task


def _usable(item: dict[str, Any]) -> Pair | None:
    pair = proposed_pair(item)
    return pair if pair and pair.weight > 0 else None


class Elicited(Lifecycle[ElicitedLifecycle]):
    actor = "elicited-lifecycle v1"

    @property
    def why_no_lag(self) -> str:
        return "it compares each step's rollouts with the initial weights' before any is judged"

    @property
    def requires(self) -> Collection[Requirement]:
        return "judge", "task rubrics", "elicit", "merge"

    def _controls(self, group: Group) -> Group:
        """The rollouts of the initial weights that a group is compared with."""
        return group.beside("c", min(self.settings.pairs, len(group.rollouts)))._replace(role="initial")

    def before_judging(self, view: RunView, step: OpenStep) -> Need | None:
        groups = step.groups
        return (
            unplayed(view, step, [self._controls(group) for group in groups])
            or unanswered(step, (wanted for group in groups for wanted in self._comparisons(view, step, group)))
            or unanswered(step, (wanted for group in groups for wanted in self._merging(step, group)))
            or additions(view, step, self._offers(step), self.actor, "elicited", retired_may_return=True)
        )

    def _comparisons(self, view: RunView, step: OpenStep, group: Group) -> Iterator[WantedProposal]:
        controls = self._controls(group)
        random = stream(step.settings.seed, step.number, f"order/{group.id}")
        whole = {*unbroken(view, step, group), *unbroken(view, step, controls)}
        for own, control in zip(group.rollouts, controls.rollouts, strict=False):
            # In either order, or the extractor could tell which is the policy's.
            pair = [own, control] if random.random_sample() < 0.5 else [control, own]
            if whole.issuperset(pair):
                details = {"rubrics": step.rubrics_of(group)}
                yield WantedProposal("elicit", own, pair, self.settings.max_added, group.task, details)

    def _elicited(self, step: OpenStep, group: Group) -> list[tuple[str, dict[str, Any]]]:
        return [(id_, item) for id_ in group.rollouts for item in step.items("elicit", id_) if _usable(item)]

    def _merging(self, step: OpenStep, group: Group) -> Iterator[WantedProposal]:
        criteria = [item for _, item in self._elicited(step, group)]
        if len(criteria) > 1:
            details = {"rubrics": step.rubrics_of(group), "criteria": criteria}
            limit = min(len(criteria), self.settings.max_added)
            yield WantedProposal("merge", group.id, [], limit, group.task, details)

    def _offers(self, step: OpenStep) -> Iterator[tuple[Group, Proposal, Pair]]:
        for group in step.groups:
            elicited = self._elicited(step, group)
            if elicited:
                source = step.proposals[("merge", group.id) if len(elicited) > 1 else ("elicit", elicited[0][0])]
                pairs = [pair for pair in map(_usable, source.items) if pair]
                yield from ((group, source, pair) for pair in pairs[: min(len(elicited), self.settings.max_added)])

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        outcomes = view.outcomes(step.number)
        fields = {"action": "retire", "cause": "it held for one step only"}
        return [
            counted(step, group, rubric, outcomes, actor=self.actor, evidence={"group": group.id}, **fields)
            for group in merged_by_task(step)
            for rubric in added_by(self.actor, view, step, group)
        ]
