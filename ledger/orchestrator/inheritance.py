"""A branch inherits what people decided. If only abandoned steps had added its subject, that comes too."""

from copy import deepcopy
from typing import NamedTuple

from ...schemas.decisions import Decision, RubricDecided, SkillDecided
from ...schemas.event import Event
from ...schemas.facts import Rubric, Skill
from ...schemas.values import DRIVER_ACTOR, is_person
from ..projections.pool import POOL_EVENTS, PoolFold
from ..reports.lookups import generated_task_ids
from ..reports.pool import edited_subjects, events_about
from ..reports.scope import Scope
from ..rules.values import PoolRubric, PoolSkill

_CAUSE = "kept from an abandoned step, since a person decided on it"


class _Edited(NamedTuple):
    """A pair, or either half alone, as a person's latest decision left it."""

    decision: Decision
    rubric: PoolRubric | None
    skill: PoolSkill | None


def _as_edited(pool: PoolFold, decision: RubricDecided | SkillDecided) -> _Edited:
    skill = pool.skills.get(decision.skill) if isinstance(decision, SkillDecided) else None
    rubric = pool.rubrics.get((skill.wording.rubric if skill else decision.rubric) or "")
    return _Edited(decision, *deepcopy((rubric, pool.skills.get(rubric.skill or "") if rubric else skill)))


def _again(edited: _Edited) -> list[Event]:
    decision, rubric, skill = edited
    signed = {"actor": decision.actor, "reason": decision.reason, "cause": _CAUSE}
    wordings: list[Rubric | Skill] = [one.wording for one in (rubric, skill) if one]
    events: list[Event] = [wording.model_copy(update={"actor": DRIVER_ACTOR, "time": None}) for wording in wordings]
    if rubric:
        about = signed | {"rubric": rubric.key[0], "version": rubric.key[1]}
        actions = ["add", *["retire"] * (rubric.status == "retired")]
        events += [RubricDecided.model_validate(about | {"action": action}) for action in actions]
    if skill:
        about = signed | {"skill": skill.wording.id, "version": skill.wording.version, "rubric": skill.wording.rubric}
        about |= {"tier": skill.tier, "utility": skill.utility, "uses": skill.uses} if skill.tier else {}
        actions = ["add", *{"active": ["activate"], "deleted": ["delete"]}.get(skill.status, [])]
        events += [SkillDecided.model_validate(about | {"action": action}) for action in actions]
    return events


def inherited_events(scope: Scope, step: int) -> list[Event]:
    """For a branch that is about to go on from `step`. Not the rubrics of a task that is abandoned with them."""
    if not (subjects := edited_subjects(scope)):
        return []
    whole, inherited, edits = PoolFold(), PoolFold(), {}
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
