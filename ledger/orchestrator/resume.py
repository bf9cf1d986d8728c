"""Where a driver resumes a run, and what a new branch inherits from the steps that it abandons."""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

from ...schemas.decisions import Decision, RubricDecided, SkillDecided
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import CheckpointSaved, Rubric, Skill
from ...schemas.values import DRIVER_ACTOR, is_person
from ..projections.checkpoints import loadable_checkpoints, newest_checkpoint
from ..projections.database import Database
from ..projections.lookups import last_step_at_version
from ..projections.pool import POOL_EVENTS, PoolFold
from ..reports.lookups import generated_task_ids
from ..reports.pool import edited_subjects, events_about
from ..reports.runs import list_runs
from ..reports.scope import Scope
from ..rules.values import PoolRubric, PoolSkill
from .plan import Plan

_CAUSE = "kept from an abandoned step, since a person decided on it"
_MADE_BY = {
    "train": "rubricdb train",
    "collect": "rubricdb collect",
    "simulate": "rubricdb simulate",
    "drive": "Ledger.drive",
    "record": "Run.record",
    "import": "rubricdb import",
}


@dataclass(frozen=True)
class ResumePoint:
    """Where a run goes on. `step` is the last one that ended with the checkpoint's weights."""

    checkpoint: CheckpointSaved | None = None
    step: int = 0
    finished_steps: int = 0


def resume_point(database: Database, plan: Plan) -> ResumePoint:
    """The run's newest checkpoint, or the step that the plan asks for."""
    runs = list_runs(database, plan.run)
    if not runs:
        if plan.from_step is not None:
            raise BadInput(f"--from-step branches a run, and the ledger has no run {plan.run!r}.")
        return ResumePoint()
    if runs[0]["source"] != plan.source:
        raise BadInput(
            f"Run {plan.run!r} was made by {_MADE_BY[runs[0]['source']]}, so {_MADE_BY[plan.source]} cannot go on with "
            "it. Choose another name for the run."
        )
    if plan.from_step is not None:
        return _chosen_point(database, plan.run, plan.from_step, runs[0]["step"])
    if plan.source == "collect":  # Its weights never change, so no step is ever lost.
        return ResumePoint(None, runs[0]["step"], runs[0]["step"])
    checkpoint = newest_checkpoint(database, plan.run)
    step = last_step_at_version(database, plan.run, checkpoint.policy_version if checkpoint else 0)
    return ResumePoint(checkpoint, step, runs[0]["step"])


def _chosen_point(database: Database, run: str, step: int, finished_steps: int) -> ResumePoint:
    """The point that a user chose. If its checkpoint is older, the trainer repeats the updates in between."""
    if not 0 <= step <= finished_steps:
        raise BadInput(f"--from-step {step}: run {run!r} has the steps 0 to {finished_steps} to go on from.")
    usable = [checkpoint for checkpoint in loadable_checkpoints(database, run) if checkpoint.step <= step]
    return ResumePoint(usable[-1] if usable else None, step, finished_steps)


class _Edited(NamedTuple):
    """A pair, or either half alone, as a person's latest decision left it."""

    decision: Decision
    rubric: PoolRubric | None
    skill: PoolSkill | None


def _as_edited(pool: PoolFold, decision: RubricDecided | SkillDecided) -> _Edited:
    skill = pool.skills.get(decision.skill) if isinstance(decision, SkillDecided) else None
    rubric_id = skill.wording.rubric if skill else decision.rubric
    rubric = pool.rubrics.get(rubric_id or "")
    if rubric:
        skill = pool.skills.get(rubric.skill or "")
    return _Edited(decision, deepcopy(rubric), deepcopy(skill))


def _again(edited: _Edited) -> list[Event]:
    """The events that put an edited pair into a new branch's pool as it was."""
    decision, rubric, skill = edited
    signed = {"actor": decision.actor, "reason": decision.reason, "cause": _CAUSE}
    wordings: list[Rubric | Skill] = [one.wording for one in (rubric, skill) if one]
    events: list[Event] = [wording.model_copy(update={"actor": DRIVER_ACTOR, "time": None}) for wording in wordings]
    if rubric:
        about = signed | {"rubric": rubric.key[0], "version": rubric.key[1]}
        actions = ["add", "retire"] if rubric.status == "retired" else ["add"]
        events += [RubricDecided.model_validate(about | {"action": action}) for action in actions]
    if skill:
        about = signed | {"skill": skill.wording.id, "version": skill.wording.version, "rubric": skill.wording.rubric}
        about |= {"tier": skill.tier, "utility": skill.utility, "uses": skill.uses} if skill.tier else {}
        actions = ["add", *{"active": ["activate"], "deleted": ["delete"]}.get(skill.status, [])]
        events += [SkillDecided.model_validate(about | {"action": action}) for action in actions]
    return events


def inherited_events(scope: Scope, step: int) -> list[Event]:
    """The events that keep people's edits in force on a branch that goes on from `step`.

    A branch inherits every such decision. Where only an abandoned step had added its subject, that is added again,
    unless it belongs to a task that is abandoned too.
    """
    subjects = edited_subjects(scope)
    if not subjects:
        return []
    whole = PoolFold()
    inherited = PoolFold()
    edits = {}
    for commit, event in events_about(scope, *subjects):
        assert isinstance(event, POOL_EVENTS)
        whole.apply(event, commit)
        if is_person(event.actor) or event.step <= step:
            inherited.apply(event, commit)
        if isinstance(event, RubricDecided | SkillDecided) and is_person(event.actor):
            edited = _as_edited(whole, event)
            if subject := edited.rubric or edited.skill:
                edits[subject.wording.id] = edited
    lost_tasks = generated_task_ids(scope, after_step=step)
    events = []
    for id_, edited in edits.items():
        is_lost = id_ not in (inherited.rubrics if edited.rubric else inherited.skills)
        if is_lost and not (edited.rubric and edited.rubric.wording.task in lost_tasks):
            events += _again(edited)
    return events
