"""Which of the rollouts, verdicts and proposals that a part wants are not recorded yet.

Each function takes groups of one split, and returns None once nothing is missing.
"""

from collections.abc import Callable, Iterable, Sequence

from ...schemas.decisions import GuidanceChosen
from .kinds import OpenStep, RunView
from .needs import Judging, Need, Proposals, Rollouts, WantedJudging, WantedProposal, WantedRollout
from .values import Group

Shown = Callable[[Group, str], GuidanceChosen | None]  # For a group and one of its rollouts.


def _nothing(group: Group, rollout: str) -> None:
    return None


def unplayed(view: RunView, step: OpenStep, groups: Sequence[Group], shown: Shown = _nothing) -> Rollouts | None:
    """The rollouts that these groups lack, each with the guidance that `shown` gives it."""
    wanted = [
        WantedRollout(id_, group.id, group.task, shown(group, id_), group.role, group.parent)
        for group in groups
        for id_ in group.rollouts
        if id_ not in view.attempts(step.number, group.split)
    ]
    return Rollouts(wanted, groups[0].split) if wanted else None


def unbroken(view: RunView, step: OpenStep, group: Group) -> list[str]:
    """The group's rollouts that ended without an environment error. The others say nothing about the policy."""
    attempts = view.attempts(step.number, group.split)
    return [id_ for id_ in group.rollouts if attempts[id_].error is None]


def unjudged(view: RunView, step: OpenStep, groups: Sequence[Group], *, diagnose: bool = False) -> Judging | None:
    """The verdicts and diagnoses that these groups lack."""
    diagnosed = view.diagnosed(step.number)
    wanted: list[WantedJudging] = []
    for group in groups:
        keys = step.keys_of(group)
        judged = view.opinions(step.number, group.split)
        for id_ in unbroken(view, step, group):
            row = judged.get(id_, ())
            missing = [key for key in keys if key not in row]
            lacks_diagnosis = diagnose and id_ not in diagnosed
            if missing or lacks_diagnosis:
                wanted.append(WantedJudging(id_, missing, lacks_diagnosis))
    return Judging(wanted) if wanted else None


def unrewarded(view: RunView, step: OpenStep, groups: Sequence[Group], shown: Shown = _nothing) -> Need | None:
    """Whatever `reward.earned` still lacks for these groups."""
    return (
        unplayed(view, step, groups, shown)
        or unjudged(view, step, groups)
        or step.parts.reward.needs(view, step, groups)
    )


def unanswered(step: OpenStep, wanted: Iterable[WantedProposal]) -> Proposals | None:
    """The proposals that have not been made yet."""
    missing = [ask for ask in wanted if (ask.purpose, ask.subject) not in step.proposals]
    return Proposals(missing) if missing else None
