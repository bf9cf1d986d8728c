"""A person's verdict, which counts before any judge's."""

from typing import get_args

from ...schemas.errors import BadInput
from ...schemas.facts import Verdict
from ...schemas.values import SET_BY_HAND, Outcome
from ..reports.lookups import counting_verdict, rollout_place, version_to_judge
from ..reports.names import RUBRICS_NAMED_IN, require_known
from ..reports.runs import Row
from ..reports.scope import Scope
from ..writer import RunWriter
from .transaction import checked_reason, person_named

_OUTCOMES = [outcome for outcome in get_args(Outcome) if outcome != "error"]


def set_verdict(scope: Scope, id_: str, rubric: str, outcome: str | bool, reason: str | None, by: str | None) -> Row:
    """Records it on the version of the rubric that the rollout was judged on, else on the newest."""
    reason = checked_reason(reason)
    actor = person_named(by)
    if isinstance(outcome, bool):
        outcome = "pass" if outcome else "fail"
    if outcome not in _OUTCOMES:
        raise BadInput(f"A person's verdict is one of {', '.join(_OUTCOMES)}, and not {outcome!r:.60}.")
    require_known(scope, "rollout", id_, ("rollouts", "id"))
    require_known(scope, "rubric", rubric, *RUBRICS_NAMED_IN)
    task, branch, step, split = rollout_place(scope, id_)
    version, rubrics_task = version_to_judge(scope, id_, step, rubric)
    if rubrics_task not in (None, task):
        raise BadInput(f"{rubric!r} is for the task {rubrics_task!r}, and {id_!r} is of {task!r}.")
    own = {"judge": actor, "outcome": outcome}
    before = counting_verdict(scope, id_, step, rubric, version)
    if before == own:
        raise BadInput(f"{actor} has already given {id_!r} {outcome!r} on {rubric!r}.")
    about = {"rollout": id_, "rubric": rubric, "version": version, "outcome": outcome, "reason": reason}
    verdict = Verdict(run=scope.name, branch=branch, step=step, split=split, judge=actor, cause=SET_BY_HAND, **about)
    RunWriter(scope.database, scope.name).append([verdict], "edit")
    notes = []
    if counting_verdict(scope, id_, step, rubric, version) != own:
        notes.append(f"It does not count, since {actor} is distrusted on step {step}.")
    if scope.run["driven"] and split == "train" and step <= scope.run["step"]:
        notes.append(f"Step {step} is finished, so this changes pass rates but not its update.")
    return {"run": scope.name, "step": step, "actor": actor, **about, "before": before, "notes": notes}
