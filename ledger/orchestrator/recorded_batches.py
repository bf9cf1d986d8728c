"""Where a batch lies in the log, so that another process can read its part of it, and a later one all of it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...schemas.decisions import AdvantagesAssigned, GateDecided
from ...schemas.facts import Rollout
from ...schemas.settings import Settings
from ..log.base import Log
from ..log.blocks import to_events
from ..projections.database import Database
from ..projections.lookups import finished_steps
from ..projections.stream import read_events
from ..reports.settings import recorded_settings
from ..rules.kinds import BatchSize
from .batch import Batch, BatchAddress, Lesson, Sample


class RecordedStep(NamedTuple):
    """`trained_under` were in force at the update. They differ from the batch's if the step was resumed with others."""

    number: int
    batch: Batch
    trained_under: Settings
    metrics: str
    weights_sha256: str | None


def _lessons(log: Log, commit: int | None) -> dict[str | None, Lesson]:
    blocks = log.blocks(commit, only=GateDecided) if commit else ()
    rows = (row for block in blocks for row in block.rows("group", "weight", "context", "final_reply_only"))
    return {group: Lesson(weight, *rest) for group, weight, *rest in rows if weight}


def read_batch(
    log: Log, address: BatchAddress, only: Collection[str] | None = None, whole: BatchSize | None = None
) -> Batch:
    (block,) = log.blocks(address.advantages, bulk=True, only=AdvantagesAssigned)
    (assigned,) = to_events(AdvantagesAssigned, block.table)
    pairs = zip(assigned.rollouts, assigned.advantages, strict=True)
    advantages = {id_: advantage for id_, advantage in pairs if only is None or id_ in only}
    found = read_events(log, Rollout, address.rollouts, "id", list(advantages))
    rollouts = {rollout.id: rollout for rollout in found if rollout.run == assigned.run}
    lessons = _lessons(log, address.gates)
    samples = [Sample(rollouts[id_], value, lessons.get(rollouts[id_].group)) for id_, value in advantages.items()]
    about = {"address": address, "whole": whole, "role": address.role, "distils": bool(lessons)}
    return Batch(assigned.step, address.policy_version, samples, address.settings, **about)


def recorded_steps(database: Database, run: str, first: int, last: int) -> Iterator[RecordedStep]:
    """The finished steps of the current branch, one at a time."""
    for row in finished_steps(database, run, first, last):
        selected, finished = (recorded_settings(database, run, row[name]) for name in ("selected", "finished"))
        assert selected and finished
        address = BatchAddress(
            row["assigned"], row["rollouts_in"], row["policy_version"], selected, row["gated"], row["role"] or "policy"
        )
        batch = read_batch(database.log, address)
        yield RecordedStep(row["step"], batch, finished, row["metrics"], row["weights_sha256"])
