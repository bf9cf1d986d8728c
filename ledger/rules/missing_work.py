"""Of what a part wants, that which is not yet recorded."""

from collections.abc import Callable, Iterable, Sequence

from ...schemas.decisions import GuidanceChosen
from .kinds import OpenStep, RunView
from .needs import Judging, Need, Proposals, Rollouts, WantedJudging, WantedProposal, WantedRollout
from .values import Group

Shown = Callable[[Group, str], GuidanceChosen | None]  # For a group and one of its rollouts.


def _nothing(group: Group, rollout: str) -> None:
    return None


def unplayed(view: RunView, step: OpenStep, groups: Sequence[Group], shown: Shown = _nothing) -> Rollouts | None:
    """The groups are of one split, here and below."""
    wanted = [
        WantedRollout(id_, group.id, group.task, shown(group, id_), group.role, group.parent)
        for group in groups
        for id_ in group.rollouts
        if id_ not in view.attempts(step.number, group.split)
    ]
    return Rollouts(wanted, groups[0].split) if wanted else None


def unbroken(view: RunView, step: OpenStep, group: Group) -> list[str]:
    """A rollout that its environment broke off says nothing about the policy."""
    attempts = view.attempts(step.number, group.split)
    return [id_ for id_ in group.rollouts if attempts[id_].error is None]


def unjudged(view: RunView, step: OpenStep, groups: Sequence[Group], *, diagnose: bool = False) -> Judging | None:
    diagnosed, wanted = view.diagnosed(step.number), []
    for group in groups:
        keys, judged = step.keys_of(group), view.opinions(step.number, group.split)
        for id_ in unbroken(view, step, group):
            row = judged.get(id_, ())
            missing, lacks_diagnosis = [key for key in keys if key not in row], diagnose and id_ not in diagnosed
            if missing or lacks_diagnosis:
                wanted.append(WantedJudging(id_, missing, lacks_diagnosis))
    return Judging(wanted) if wanted else None


def unrewarded(view: RunView, step: OpenStep, groups: Sequence[Group], shown: Shown = _nothing) -> Need | None:
    """All that it takes for `reward.earned` to answer for these groups."""
    return (
        unplayed(view, step, groups, shown)
        or unjudged(view, step, groups)
        or step.parts.reward.needs(view, step, groups)
    )


def unanswered(step: OpenStep, wanted: Iterable[WantedProposal]) -> Proposals | None:
    missing = [ask for ask in wanted if (ask.purpose, ask.subject) not in step.proposals]
    return Proposals(missing) if missing else None
