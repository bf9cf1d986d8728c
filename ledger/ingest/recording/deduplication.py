"""Sorts facts from outside a driver into those that are new, those already recorded, and those that conflict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, TypeVar

import pyarrow as pa

from ....schemas.errors import BadInput, Conflict
from ....schemas.event import Event
from ....schemas.facts import Rollout, Rubric, Task, Verdict
from ...log.blocks import table_rows, to_events, to_table, with_columns
from ...projections.database import Database
from ...projections.lineage import current_lineage
from ...projections.stream import read_events
from ...projections.views import live
from .facts import Facts
from .verdicts import Place, placed, versioned, without_repeats

E = TypeVar("E", bound=Event)
_PLACE = {"run", "branch", "time"}


@dataclass
class Sorted:
    """`places` and `versions` are what the new facts add to those of the run."""

    new: dict[type[Event], pa.Table] = field(default_factory=dict)
    refused: list[BadInput] = field(default_factory=list)
    places: dict[str, Place] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)


def differing_field(old: Event, new: Event, names: Iterable[str]) -> str | None:
    return next((name for name in names if name not in _PLACE and getattr(old, name) != getattr(new, name)), None)


def changed_rollout(run: str, id_: str, name: str, old: Any, new: Any) -> str:
    if isinstance(old, str) and isinstance(new, str):
        alike = sum(1 for _ in takewhile(bool, map(str.__eq__, old, new)))
        old, new = (f"…{text[alike - 20 :]}" if alike > 40 else text for text in (old, new))
    return (
        f"Run {run!r} already has the rollout {id_!r}, with {name} {old!r:.60} "
        f"where this one has {new!r:.60}. A recorded rollout cannot change."
    )


def rollout_conflict(run: str, old: Rollout, new: Rollout) -> Conflict | None:
    name = differing_field(old, new, Rollout.model_fields)
    return Conflict(changed_rollout(run, new.id, name, getattr(old, name), getattr(new, name))) if name else None


def intruding_rollout(run: str, id_: str) -> str:
    """A training rollout that no batch selected would steer the run's rules."""
    return (
        f"Run {run!r} is driven by a recipe, which makes its training rollouts, and {id_!r} is not "
        "one of them. Choose another name for the run."
    )


def unknown_rollout(run: str, id_: str) -> BadInput:
    return BadInput(f"Run {run!r} has no rollout {id_!r}. Record a rollout with or before its verdicts.")


class Intake:
    """One run's. It asks the database only after someone else has written."""

    def __init__(self, database: Database, run: str) -> None:
        self._database = database
        self._run = run
        self._head = self._branch = 0
        self._driven = self.has_started = False
        self._versions: dict[str, int] = {}
        self.places: dict[str, Place] = {}

    def refresh(self) -> None:
        head, database, own = self._database.log.chain.head, self._database, {"run": self._run}
        if head == self._head:
            return
        starts = database.rows("SELECT settings IS NOT NULL AS driven FROM runs WHERE run = $run", own)
        self.has_started, self._driven = bool(starts), any(row["driven"] for row in starts)
        branch = current_lineage(database, self._run).branch
        if branch != self._branch:
            self._head, self._branch, self.places = 0, branch, {}
        newer = live("rollouts", f"run = $run AND commit > {self._head}")
        rows = table_rows(database.query(f"SELECT id, commit, row, branch, step, split FROM {newer}", own))
        self.places |= {id_: Place((commit, row), *rest) for id_, commit, row, *rest in rows}
        revised = live("rubrics", "run = $run AND version > 1")
        self._versions = dict(table_rows(database.query(f"SELECT id, max(version) FROM {revised} GROUP BY id", own)))
        self._head = head

    def note_commit(self, number: int, result: Sorted) -> None:
        """Of a commit of recorded facts, whose share of this run is `result`."""
        if number == self._head + 1:
            self.places |= {id_: Place(number, *place[1:]) for id_, place in result.places.items()}
            self._versions |= result.versions
            self.has_started |= bool(result.new)
            self._head = number  # Last, so that after a Ctrl-C the database is asked for what is missing.

    def intrusion(self, rollout: Rollout) -> BadInput | None:
        if not self._driven or rollout.split != "train" or rollout.id in self.places:
            return None
        return BadInput(intruding_rollout(self._run, rollout.id))

    def recorded_rollouts(self, rollouts: Iterable[Rollout]) -> dict[str, Rollout]:
        ids = [rollout.id for rollout in rollouts if rollout.id in self.places]
        found = read_events(self._database.log, Rollout, (self.places[id_].in_log for id_ in ids), "id", ids)
        return {rollout.id: rollout for rollout in found if rollout.run == self._run}

    def sort(self, facts: Facts) -> Sorted:
        self.refresh()
        result = Sorted()
        self._add(Task, self._new_tasks(facts.tasks), result, step=0)
        self._add(Rubric, self._new_rubrics(facts.rubrics, result), result, step=0, actor=None)
        self._add(Rollout, self._new_rollouts(facts.rollouts, result), result)
        if (verdicts := facts.verdict_table()) and (new := self._new_verdicts(verdicts, result)):
            result.new[Verdict] = _stamped(new, {"run": self._run})
        return result

    def _add(self, event_type: type[E], new: Sequence[E], result: Sorted, **fields: Any) -> None:
        if new:
            place = {"run": self._run, "branch": self._branch}
            result.new[event_type] = _stamped(to_table(event_type, new), place | fields)

    def _recorded(self, event_type: type[Event], column: str, ids: Iterable[str]) -> pa.Table:
        wanted = sorted(set(ids))
        rows = live(event_type.table, f"run = $run AND {column} IN (SELECT unnest($ids::VARCHAR[]))")
        return self._database.query(f"FROM {rows} ORDER BY commit, row", {"run": self._run, "ids": wanted})

    def _new_tasks(self, tasks: list[Task]) -> list[Task]:
        recorded = to_events(Task, self._recorded(Task, "id", (task.id for task in tasks))) if tasks else []
        newest, new = {task.id: task for task in recorded}, []
        for task in tasks:
            old = newest.get(task.id)
            given = {name: getattr(task, name) for name in task.model_fields_set - _PLACE}
            if old is None or differing_field(old, task, given.keys() - {"step"}):
                newest[task.id] = old.model_copy(update=given) if old else task
                new.append(newest[task.id])
        return new

    def _new_rubrics(self, rubrics: list[Rubric], result: Sorted) -> list[Rubric]:
        recorded = to_events(Rubric, self._recorded(Rubric, "id", (rubric.id for rubric in rubrics))) if rubrics else []
        known, new = {(rubric.id, rubric.version): rubric for rubric in recorded}, []
        for rubric in rubrics:
            old = known.get((rubric.id, rubric.version))
            if old is None:
                known[rubric.id, rubric.version] = rubric
                new.append(rubric)
            elif name := differing_field(old, rubric, sorted(rubric.model_fields_set - {"step", "actor"})):
                clash = f"Run {self._run!r} already has version {old.version} of {old.id!r}, with another {name}."
                result.refused.append(Conflict(f"{clash} Record the new wording as a new version."))
        result.versions = dict(sorted(known))
        return new

    def _new_rollouts(self, rollouts: list[Rollout], result: Sorted) -> list[Rollout]:
        known, new = self.recorded_rollouts(rollouts), []
        for rollout in rollouts:
            if intrusion := self.intrusion(rollout):
                result.refused.append(intrusion)
            elif rollout.id not in known:
                known[rollout.id] = rollout
                result.places[rollout.id] = Place(0, self._branch, rollout.step, rollout.split)
                new.append(rollout)
            elif conflict := rollout_conflict(self._run, known[rollout.id], rollout):
                result.refused.append(conflict)
        return new

    def _new_verdicts(self, verdicts: pa.Table, result: Sorted) -> pa.Table | None:
        judged = verdicts["rollout"].unique().to_pylist()
        places = {id_: place for id_ in judged if (place := result.places.get(id_) or self.places.get(id_))}
        if len(places) < len(judged):
            result.refused += (unknown_rollout(self._run, id_) for id_ in judged if id_ not in places)
            verdicts = verdicts.filter([id_ in places for id_ in verdicts["rollout"].to_pylist()])
        if not places:
            return None
        older = [id_ for id_ in places if id_ in self.places]
        earlier = (self._recorded(Verdict, "rollout", older) if older else None) or None
        verdicts = versioned(placed(verdicts, places), earlier, self._versions | result.versions)
        return without_repeats(verdicts, earlier)


def _stamped(table: pa.Table, values: Mapping[str, Any]) -> pa.Table:
    scalars = {name: pa.scalar(value, table[name].type) for name, value in values.items()}
    return with_columns(table, {name: pa.repeat(scalar, table.num_rows) for name, scalar in scalars.items()})
