"""Brings a run's pool up to a file's: what is new is added, what reads otherwise is revised, and nothing is removed."""

from collections.abc import Sequence

from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.pair import WORDING, Pair
from ...schemas.skill_card import LoneSkill
from ..projections.pool import first_names, retag
from ..rules.pairs import skill_id
from . import rubrics, skills
from .transaction import EditTransaction


def _load_skill(edit: EditTransaction, id_: str, text: str, *, active: bool) -> list[Event]:
    """Adds or revises a skill. Whether one that the run has is shown stays the run's to say."""
    known = edit.pool.skills.get(id_)
    if known is None:
        return skills.add(edit, id_, text, active=active)
    if known.status == "deleted":
        edit.note(f"The skill {id_} was deleted, and stays so.")
    return [] if known.status == "deleted" or known.wording.text == text else skills.revise(edit, id_, text)


def _load_pair(edit: EditTransaction, id_: str, pair: Pair) -> list[Event]:
    if id_ not in edit.pool.rubrics and (edit.is_driven or id_ not in edit.newest_versions):
        return rubrics.add(edit, pair)
    rubric = rubrics.pooled(edit, id_)
    if rubric.status == "retired":
        edit.note(f"{id_} is retired, and stays so. Use rubric reinstate.")
        return []
    changes = rubrics.changed_fields(rubric.wording, pair.model_dump(include=set(WORDING)))
    if changes:
        events = rubrics.revise(edit, id_, changes, pair.tags)
    else:
        events = retag(rubric.wording, pair.tags, edit.actor)
        if events:
            edit.note(f"{id_} has new tags, and keeps its version.")
    return events + (_load_skill(edit, skill_id(id_), pair.skill, active=pair.skill_active) if pair.skill else [])


def load(edit: EditTransaction, pairs: Sequence[Pair], lone: Sequence[LoneSkill]) -> list[Event]:
    taken = {*edit.pool.rubrics, *edit.newest_versions, *(pair.full_id for pair in pairs)}
    if clash := next((skill.id for skill in lone if skill.id in taken and skill.id not in edit.pool.skills), None):
        raise BadInput(f"The skill {clash!r} has a rubric's id. Give it another, or make it that rubric's `skill`.")
    ids = {name: id_ for id_, name in first_names(edit.pool.active_rubrics()).items()}
    events = [event for pair in pairs for event in _load_pair(edit, ids.get(pair.full_id, pair.full_id), pair)]
    return events + [event for skill in lone for event in _load_skill(edit, skill.id, skill.text, active=skill.active)]
