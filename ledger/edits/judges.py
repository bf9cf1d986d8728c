"""A person's decisions on verdicts: giving one, which counts before any judge's, and distrusting a judge."""

from collections.abc import Sequence
from typing import Literal, get_args

from ...schemas.decisions import TrustDecided
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import Verdict
from ...schemas.values import LARGEST_COUNT, SET_BY_HAND, WITHDRAWN, Outcome
from ..reports.lookups import counting_verdict, own_verdict, rollout_place, version_to_judge
from ..reports.names import version_meant
from ..reports.results import VerdictSet
from ..reports.scope import Scope
from ..rules.counting import distrusted_judges
from ..writer import RunWriter
from .transaction import EditTransaction, checked_reason, person_named

Steps = tuple[int, int] | None
_OUTCOMES = [outcome for outcome in get_args(Outcome) if outcome != "error"]


def _stances(trust: Sequence[TrustDecided], judge: str, steps: Steps) -> set[bool]:
    """Whether a judge is distrusted, at each step of a range where that can change."""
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


def _blank_verdict(
    scope: Scope, id_: str, rubric: str, version: int | None, reason: str, actor: str
) -> tuple[Verdict, int]:
    """A person's verdict, to be given its outcome, and its version: that named, else that judged, else the newest."""
    task, branch, step, split = rollout_place(scope, id_)
    judged_on, rubrics_task = version_to_judge(scope, id_, step, rubric)
    version = judged_on if version is None else version_meant(scope, rubric, version)
    if rubrics_task not in (None, task):
        raise BadInput(f"{rubric!r} is for the task {rubrics_task!r}, and {id_!r} is of {task!r}.")
    place = {"run": scope.name, "branch": branch, "step": step, "split": split}
    about = {"rollout": id_, "rubric": rubric, "version": version, "reason": reason}
    return Verdict(judge=actor, outcome="not_applicable", **place, **about), version


def _record(scope: Scope, verdict: Verdict, version: int) -> VerdictSet:
    actor = verdict.judge
    step = verdict.step
    subject = verdict.rollout, step, verdict.rubric, version
    before = counting_verdict(scope, *subject)
    own = {"judge": actor, "outcome": verdict.outcome}
    if before == own and not verdict.second_opinion:
        raise BadInput(f"{actor} has already given {verdict.rollout!r} {verdict.outcome!r} on {verdict.rubric!r}.")
    RunWriter(scope.database, scope.name).append([verdict], "edit")
    after = counting_verdict(scope, *subject)
    notes = []
    if after != own and not verdict.second_opinion:
        notes.append(f"It does not count, since {actor} is distrusted on step {step}.")
    may_change_rates = after != before or not verdict.second_opinion
    if may_change_rates and scope.run["driven"] and verdict.split == "train" and step <= scope.run["step"]:
        notes.append(f"Step {step} is finished, so this changes pass rates but not its update.")
    about = verdict.model_dump(include={"rollout", "rubric", "version", "outcome", "reason"})
    return VerdictSet(run=scope.name, step=step, actor=actor, **about, before=before, notes=notes)


def set_verdict(
    scope: Scope,
    id_: str,
    rubric: str,
    outcome: str | bool,
    reason: str | None,
    by: str | None,
    second_opinion: bool,
    version: int | None,
) -> VerdictSet:
    """Records a person's verdict. A `second_opinion` counts only where no judge's does."""
    reason = checked_reason(reason)
    actor = person_named(by)
    if isinstance(outcome, bool):
        outcome = "pass" if outcome else "fail"
    if outcome not in _OUTCOMES:
        raise BadInput(f"A person's verdict is one of {', '.join(_OUTCOMES)}, and not {outcome!r:.60}.")
    blank, version = _blank_verdict(scope, id_, rubric, version, reason, actor)
    given = {"outcome": outcome, "cause": SET_BY_HAND, "second_opinion": True if second_opinion else None}
    return _record(scope, blank.model_copy(update=given), version)


def withdraw_verdict(
    scope: Scope, id_: str, rubric: str, reason: str | None, by: str | None, version: int | None
) -> VerdictSet:
    """Takes back a person's verdicts on a rollout and rubric, by one whose cause is `WITHDRAWN`."""
    blank, version = _blank_verdict(scope, id_, rubric, version, checked_reason(reason), person_named(by))
    if own_verdict(scope, id_, blank.step, rubric, version, blank.judge) is None:
        raise BadInput(f"{blank.judge} has no verdict on {id_!r} and {rubric!r} to withdraw.")
    return _record(scope, blank.model_copy(update={"cause": WITHDRAWN, "second_opinion": True}), version)
