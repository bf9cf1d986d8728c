"""One run's recorded facts, from when `record` accepts them until they are committed."""

import logging
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import TypeVar

import pyarrow as pa

from ....schemas.errors import BadInput
from ....schemas.event import Event
from ....schemas.facts import Rollout, Rubric, Task, Verdict
from ...log.blocks import Unstorable, table_rows, to_events, to_table, to_tables
from ...projections.index import Place
from ...writer import Identity, RunWriter, identity
from .deduplication import new_facts, placed, versioned, without_repeats
from .facts import Facts, Verdicts, judged_rollouts

logger = logging.getLogger("rubricdb")

E = TypeVar("E", bound=Event)
_BYTES_PER_TOKEN = 9


class RunBuffer:
    """One run's uncommitted facts. They are checked when added, and again at the commit if others have written."""

    def __init__(self, writer: RunWriter) -> None:
        self.rollouts = 0
        self.size = 0
        self.bulk_bytes = 0
        self.refusals: list[BadInput] = []  # Of the latest attempt to commit.
        self._writer = writer
        self._index = writer.index
        self._objects: list[Task | Rubric | Rollout] = []
        self._by_identity: dict[Identity, Event] = {}
        # Frames of rollouts stay tables for as long as each is plainly new, and no rollout comes as an object.
        self._rollout_tables: list[pa.Table] = []
        self._ids_in_tables: set[str] = set()
        # Each with the branch that it was meant for. The run may have started another by the time of the commit.
        self._verdicts: list[tuple[int, Verdicts]] = []
        self._unstorable: list[BadInput] = []
        self._checked_at: set[int] = set()  # The log's head at each `add`.

    def add(self, facts: Facts) -> None:
        """Takes all of the facts, or raises and takes none."""
        objects = facts.objects
        table = facts.rollout_table
        ids = [] if table is None else table["id"].to_pylist()
        if _has_rollouts(objects) or (ids and not self._may_stay_a_table(ids)):
            self._make_objects_of_tables()
            if table is not None:
                objects = [*to_events(Rollout, table), *objects]
                table = None
                ids = []
        # Any task is welcome in a run that no recipe drives, and looking it up would take a query.
        checked = [fact for fact in objects if fact.tag != Task.tag or self._index.is_driven]
        new, refusals = new_facts(self._writer, checked, self._by_identity)
        if refusals:
            raise refusals[0]
        arriving = {*ids, *(fact.id for fact in new if isinstance(fact, Rollout))}
        verdicts = [group for given in facts.verdicts for group in self._by_branch(given, arriving)]
        for branch, group in verdicts:
            self._require_rollouts(judged_rollouts(group), branch, arriving)
        self._checked_at.add(self._index.head)
        self._objects += objects
        if table is not None:
            self._rollout_tables.append(table)
            self._ids_in_tables.update(ids)
            self.bulk_bytes += table.nbytes
        self.bulk_bytes += sum(_bulk_bytes(fact) for fact in objects if fact.tag == Rollout.tag)
        self._by_identity |= {identity(fact): fact for fact in new}
        self._verdicts += verdicts
        self.rollouts += len(arriving)
        self.size += len(objects) + len(ids) + sum(map(len, facts.verdicts))

    def _may_stay_a_table(self, ids: list[str]) -> bool:
        are_distinct = len(set(ids) - self._ids_in_tables) == len(ids)
        return are_distinct and not _has_rollouts(self._objects) and self._are_plainly_new(ids)

    def _are_plainly_new(self, ids: Collection[str]) -> bool:
        """Whether no rule of the run can refuse or deduplicate rollouts of these ids, whatever they hold."""
        return not self._index.is_driven and not self._index.places(ids, self._index.branch)

    def _make_objects_of_tables(self) -> None:
        rollouts = [rollout for table in self._rollout_tables for rollout in to_events(Rollout, table)]
        self._objects += rollouts
        self._by_identity |= {identity(rollout): rollout for rollout in rollouts}
        self._rollout_tables = []
        self._ids_in_tables = set()

    def _is_buffered(self, rollout: str, arriving: set[str]) -> bool:
        return rollout in arriving or rollout in self._ids_in_tables or (Rollout.tag, rollout, 0) in self._by_identity

    def _by_branch(self, verdicts: Verdicts, arriving: set[str]) -> Iterator[tuple[int, Verdicts]]:
        """Verdicts in the order given, in groups that are meant for one branch."""
        current = self._index.branch
        if not isinstance(verdicts, list) or not (current or any(map(attrgetter("branch"), verdicts))):
            yield current, verdicts
            return
        for branch, group in groupby(verdicts, key=lambda verdict: self._branch_meant(verdict, arriving)):
            yield branch, list(group)

    def _branch_meant(self, verdict: Verdict, arriving: set[str]) -> int:
        """The branch that a verdict names, else the current one. One copied from another run names none of this one."""
        given = verdict.model_fields_set
        if "branch" not in given or verdict.run not in ("", self._writer.run):
            return self._index.branch
        # A dump of a verdict that named no branch gives every default: a blank run, and branch 0.
        may_be_default = "run" in given and not verdict.run and not verdict.branch
        if may_be_default and (
            self._is_buffered(verdict.rollout, arriving) or not self._index.places([verdict.rollout], 0)
        ):
            return self._index.branch
        return verdict.branch

    def _require_rollouts(self, ids: list[str], branch: int, arriving: set[str]) -> None:
        current = self._index.branch
        unbuffered = [id_ for id_ in ids if branch != current or not self._is_buffered(id_, arriving)]
        places = self._index.places(unbuffered, branch)
        for id_ in unbuffered:
            if id_ not in places:
                raise self._unknown_rollout(id_, branch)

    def _unknown_rollout(self, id_: str, branch: int) -> BadInput:
        run = self._writer.run
        if branch != self._index.branch:
            return BadInput(
                f"Branch {branch} of run {run!r} has no rollout {id_!r}. Leave out a verdict's branch to mean the "
                "current one."
            )
        return BadInput(f"Run {run!r} has no rollout {id_!r}. Record a rollout with or before its verdicts.")

    def tables(self) -> dict[type[Event], pa.Table]:
        """What is new to the run as it stands now, stamped. What the run refuses is left out, and put in `refusals`."""
        try:
            return self._tables()
        except Unstorable:
            self._objects = self._storable(self._objects)
            checked = [
                (branch, self._storable(group) if isinstance(group, list) else group)
                for branch, group in self._verdicts
            ]
            self._verdicts = [(branch, group) for branch, group in checked if len(group)]
            return self._tables()

    def _storable(self, facts: Sequence[E]) -> list[E]:
        """Drops the objects that were changed after they were validated, so that they cost no other fact."""
        kept = []
        for fact in facts:
            try:
                to_tables([fact])
            except Unstorable as error:
                self._unstorable.append(error)
            else:
                kept.append(fact)
        return kept

    def _new_objects(self) -> tuple[list[Event], list[BadInput]]:
        if self._checked_at == {self._index.head} and len(self._by_identity) == len(self._objects):
            return list(self._objects), []  # Each was found new, and nobody has written since.
        return new_facts(self._writer, self._objects, {})

    def _tables(self) -> dict[type[Event], pa.Table]:
        writer = self._writer
        branch = self._index.branch
        if self._rollout_tables and not self._are_plainly_new(self._ids_in_tables):
            self._make_objects_of_tables()
        new, refusals = self._new_objects()
        self.refusals = [*self._unstorable, *refusals]
        fixed_fields = {Task: {"step": 0}, Rubric: {"step": 0, "actor": None}}
        unstamped = to_tables(new)
        if self._rollout_tables:
            unstamped[Rollout] = pa.concat_tables(self._rollout_tables)
        tables = {
            kind: writer.stamp_table(table, branch=branch, **fixed_fields.get(kind, {}))
            for kind, table in unstamped.items()
        }
        verdicts = self._new_verdicts(new, tables.get(Rollout))
        if verdicts:
            tables[Verdict] = writer.stamp_table(verdicts)
        return to_tables(writer.start_of_run("record")) | tables if tables else {}

    def _new_verdicts(self, new: Sequence[Event], rollouts: pa.Table | None) -> pa.Table | None:
        branch = self._index.branch
        rows = () if rollouts is None else table_rows(rollouts, "id", "step", "split")
        new_places = {id_: Place(0, branch, step, split) for id_, step, split in rows}
        tables: list[pa.Table] = []
        recorded_rollouts: set[str] = set()
        for meant, groups in groupby(self._verdicts, key=lambda group: group[0]):
            table = _as_table([verdicts for _, verdicts in groups])
            ids = judged_rollouts(table)
            recorded = self._index.places(ids, meant)
            recorded_rollouts.update(recorded)
            if meant != branch:
                self._warn_if_abandoned(recorded)
            places = new_places | recorded
            unknown = [id_ for id_ in ids if id_ not in places]
            if unknown:
                self.refusals += [self._unknown_rollout(id_, meant) for id_ in unknown]
                table = table.filter([id_ in places for id_ in table["rollout"].to_pylist()])
            if table.num_rows:
                tables.append(placed(table, places))
        if not tables:
            return None
        earlier = self._index.verdicts(recorded_rollouts) if recorded_rollouts else None
        newest = dict(self._index.revised_versions())
        for rubric in (one for one in new if isinstance(one, Rubric)):
            newest[rubric.id] = max(rubric.version, newest.get(rubric.id, 1))
        verdicts = versioned(pa.concat_tables(tables), earlier or None, newest)
        return without_repeats(verdicts, earlier or None)

    def _warn_if_abandoned(self, places: dict[str, Place]) -> None:
        current = self._index.places(places, self._index.branch)
        abandoned = [id_ for id_, place in places.items() if current.get(id_) != place]
        if abandoned:
            logger.warning(
                "Run %r has abandoned the rollout %r of branch %d. Verdicts on it are kept, and count for nothing.",
                *(self._writer.run, abandoned[0], places[abandoned[0]].branch),
            )


def _has_rollouts(facts: Sequence[Event]) -> bool:
    return any(fact.tag == Rollout.tag for fact in facts)


def _bulk_bytes(rollout: Event) -> int:
    """Roughly the memory of a rollout's transcript and tokens."""
    fields = vars(rollout)
    try:
        texts = map(str, chain.from_iterable(map(dict.values, fields["messages"])))
        tokens = 0 if fields["token_ids"] is None else len(fields["token_ids"])
        return sum(map(len, texts)) + _BYTES_PER_TOKEN * tokens
    except (TypeError, RecursionError):  # It was changed after it was validated, and the flush will say so.
        return 0


def _as_table(groups: Sequence[Verdicts]) -> pa.Table:
    """Objects that follow one another are converted together, since each conversion has a fixed cost."""
    tables: list[pa.Table] = []
    for are_objects, same in groupby(groups, key=lambda group: isinstance(group, list)):
        together = list(same)
        if are_objects:
            verdicts = list(chain.from_iterable(together))
            given = set().union(*map(attrgetter("__pydantic_fields_set__"), verdicts))
            together = [to_table(Verdict, verdicts, varying=given)]
        tables += together
    return pa.concat_tables(tables).combine_chunks()
