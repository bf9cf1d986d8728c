"""What a branch keeps of the steps that were already open at its checkpoint, in a run with a lag.

Older weights and an older pool made them, so they cannot be selected or played again. The branch gets a copy.
"""

from typing import TypeVar

from ...schemas.decisions import AS_OF, BatchSelected, GuidanceChosen
from ...schemas.event import Event
from ...schemas.facts import Diagnosis, Rollout, Verdict
from ...schemas.settings import MAX_LAG
from ..log.blocks import to_events
from ..log.reading import tables_at
from ..projections.database import Database
from ..projections.lookups import last_redaction_of_rollouts, places_in_steps
from ..rules.values import groups_of

E = TypeVar("E", bound=Event)


def steps_ahead(database: Database, run: str, step: int) -> list[Event]:
    """The selections, rollouts and verdicts of the later steps that were selected before `step` finished."""
    places = places_in_steps(database, run, BatchSelected, step + 1, step + MAX_LAG)
    batches = zip(places, _read(database, BatchSelected, places), strict=True)
    ahead = [(commit, batch) for (commit, _), batch in batches if batch.evidence.get(AS_OF, step) < step]
    if not ahead or ahead[0][0] < last_redaction_of_rollouts(database):  # Their rollouts may have lost their tokens.
        return []
    return [event for commit, batch in ahead for event in _first_round(database, batch, commit)]


def _first_round(database: Database, batch: BatchSelected, commit: int) -> list[Event]:
    """A step as it was before its turn came: without further rounds of tasks, or rubrics that it added."""

    def places(event_type: type[Event]) -> list[tuple[int, int]]:
        return places_in_steps(database, batch.run, event_type, batch.step, batch.step)

    ids = {id_ for group in groups_of(str(batch.step), batch.tasks, batch.group_size) for id_ in group.rollouts}
    rubrics = set(zip(batch.rubrics, batch.rubric_versions, strict=True))
    guidance = _read(database, GuidanceChosen, [place for place in places(GuidanceChosen) if place[0] == commit])
    rollouts = [one for one in _read(database, Rollout, places(Rollout)) if one.id in ids]
    verdicts = _read(database, Verdict, places(Verdict))
    verdicts = [one for one in verdicts if one.rollout in ids and (one.rubric, one.version) in rubrics]
    diagnoses = [one for one in _read(database, Diagnosis, places(Diagnosis)) if one.rollout in ids]
    return [batch, *guidance, *rollouts, *verdicts, *diagnoses]


def _read(database: Database, event_type: type[E], places: list[tuple[int, int]]) -> list[E]:
    return [event for table in tables_at(database.log, event_type, places) for event in to_events(event_type, table)]
