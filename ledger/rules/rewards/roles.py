"""ARISE-RL's rewards: the Solver's checklist, and for the Generator, tasks that the Solver passes half the time."""

from collections.abc import Sequence
from fractions import Fraction

from ....schemas.event import Event
from ....schemas.parts import RolesReward
from ..kinds import Earning, OpenStep, RunView
from ..missing_work import unanswered, unbroken, unrewarded
from ..needs import Decisions, Need
from ..numbers import exact
from ..values import Group
from ..written import readings, written_by
from .checklist import Checklist


def difficulty(successes: int, probes: int) -> Fraction:
    """2 where half of the probes succeed, falling to 0 where none or all do."""
    half = Fraction(probes, 2)
    return 2 * max(Fraction(0), 1 - abs(successes - half) / half)


class ByRole(Checklist[RolesReward]):
    actor = "generator-reward v1"

    def _probes(self, rollout: str) -> Group:
        """The Solver's rollouts on the task that this rollout of the Generator wrote."""
        ids = [f"{rollout}-p{number}" for number in range(self.settings.probes)]
        return Group(f"{rollout}-p", f"draft-{rollout}", ids, "probe", "policy", rollout)

    def _to_probe(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> list[Group]:
        rollouts = (id_ for group in groups for id_ in unbroken(view, step, group))
        return [self._probes(id_) for id_ in rollouts if self.settings.difficulty and not written_by(step, id_).fault]

    def needs(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> Need | None:
        if not groups or groups[0].role != "generator":
            return None
        unread = unanswered(step, readings(id_ for group in groups for id_ in unbroken(view, step, group)))
        if unread:
            return unread
        probes = self._to_probe(view, step, groups)
        briefs = {id_: view.tasks[group.task] for group in groups for id_ in group.rollouts}
        drafts: list[Event] = []
        for probe in probes:
            if probe.task in step.drafts:
                continue
            rollout = probe.parent or ""
            task, pairs = written_by(step, rollout).as_task(probe.task, briefs[rollout], rollout, self.actor)
            drafts += [task, *(pair.as_rubric(actor=self.actor) for pair in pairs)]
        return Decisions("draft", step.number, drafts) if drafts else unrewarded(view, step, probes)

    def earned(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> dict[str, Earning]:
        if not groups or groups[0].role != "generator":
            return super().earned(view, step, groups)
        solved = super().earned(view, step, self._to_probe(view, step, groups))
        earned: dict[str, Earning] = {}
        for id_ in (id_ for group in groups for id_ in unbroken(view, step, group)):
            written = written_by(step, id_)
            parts = {"well_formed": written.is_well_formed, "grounded": written.is_grounded}
            results = [solved[probe].value for probe in self._probes(id_).rollouts if probe in solved]
            if written.fault or not self.settings.difficulty:
                earned[id_] = Earning(Fraction(not written.fault), parts)
            elif len(results) >= self.settings.min_probes:
                successes = sum(result >= exact(self.settings.success_at) for result in results)
                parts |= {"probes": len(results), "successes": successes}
                earned[id_] = Earning(1 + difficulty(successes, len(results)), parts)
        return earned
