"""Buffers facts from outside a driver, and commits them so that sending one again adds nothing."""

import time
from collections import defaultdict
from hashlib import sha256

import pyarrow as pa

from ....schemas.columns import EVENT_TYPES
from ....schemas.errors import BadInput
from ....schemas.facts import Rollout, RunStarted
from ....schemas.release import VERSION
from ...log.base import Overtaken
from ...log.blob import Tables
from ...log.blocks import to_tables
from ...projections.database import Database
from .deduplication import Intake, Sorted, rollout_conflict, unknown_rollout
from .facts import Facts

_FULL_AT_FACTS = 20_000
_FULL_AT_ROLLOUTS = 1_000
_FULL_AFTER_S = 5.0


def require_run_name(name: str) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > 200 or not name.isprintable():
        raise BadInput(f"A run's name is 1 to 200 printable characters, and {name!r:.80} is not.")
    return name


def _derived_key(tables: Tables, head: int) -> str:
    # The head is part of it, since a person may go back to a verdict that they gave before.
    ids = {
        (kind.tag, name): table[name].unique().to_pylist()
        for kind, table in tables.items()
        for name in ("run", "id", "rollout")
        if name in table.column_names
    }
    return f"facts/{head}/{sha256(repr(ids).encode()).hexdigest()[:32]}"


def _joined(several: list[Tables]) -> Tables:
    by_type = {kind: [tables[kind] for tables in several if kind in tables] for kind in EVENT_TYPES}
    return {kind: pa.concat_tables(own) for kind, own in by_type.items() if own}


class Recorder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._intakes: dict[str, Intake] = {}
        self._empty()

    def _empty(self) -> None:
        self._waiting: dict[str, Facts] = defaultdict(Facts)
        self._waiting_rollouts: dict[str, dict[str, Rollout]] = defaultdict(dict)
        self._waiting_facts = 0
        self._oldest = None

    def _intake(self, run: str) -> Intake:
        if run not in self._intakes:
            self._intakes[run] = Intake(self._database, run)
        return self._intakes[run]

    def add(self, run: str, facts: Facts) -> None:
        """Takes all of the facts, or raises and takes none."""
        self._database.refresh()
        self._require_acceptable(run, facts)
        self._waiting[run].extend(facts)
        self._waiting_rollouts[run] |= {rollout.id: rollout for rollout in facts.rollouts}
        self._waiting_facts += len(facts)
        self._oldest = self._oldest or time.monotonic()
        if (
            self._waiting_facts >= _FULL_AT_FACTS
            or sum(map(len, self._waiting_rollouts.values())) >= _FULL_AT_ROLLOUTS
            or time.monotonic() - self._oldest >= _FULL_AFTER_S
        ):
            self.flush()

    def _require_acceptable(self, run: str, facts: Facts) -> None:
        intake, waiting = self._intake(run), self._waiting_rollouts[run]
        intake.refresh()
        known = intake.recorded_rollouts(facts.rollouts)
        for rollout in facts.rollouts:
            old = known.setdefault(rollout.id, waiting.get(rollout.id, rollout))
            if refusal := intake.intrusion(rollout) or (old is not rollout and rollout_conflict(run, old, rollout)):
                raise refusal
        rubrics = self._waiting[run].rubrics if run in self._waiting else []
        if facts.rubrics and (refused := intake.sort(Facts(rubrics=[*rubrics, *facts.rubrics])).refused):
            raise refused[0]
        for id_ in facts.judged_rollouts():
            if id_ not in known and id_ not in intake.places and id_ not in waiting:
                raise unknown_rollout(run, id_)

    def flush(self) -> None:
        """If another process has since recorded something in conflict, the rest is committed before that is raised."""
        if self._waiting:
            refused = [refusal for result in self._commit().values() for refusal in result.refused]
            self._empty()
            if refused:
                raise refused[0]

    def _commit(self) -> dict[str, Sorted]:
        while True:
            head = self._database.refresh()
            results = {run: self._intake(run).sort(facts) for run, facts in self._waiting.items()}
            unstarted = (run for run, result in results.items() if result.new and not self._intake(run).has_started)
            starts = to_tables(RunStarted(run=run, source="record", package_version=VERSION) for run in unstarted)
            if not (tables := _joined([starts, *(result.new for result in results.values())])):
                if head:
                    self._database.log.sync()
                return results
            try:
                number = self._database.log.append(tables, _derived_key(tables, head), checked_to=head)
            except Overtaken:
                continue
            for run, intake in self._intakes.items():
                intake.note_commit(number, results.get(run, Sorted()))
            return results
