"""The one way into the log: every event of a run is stamped, checked and committed here.

Concurrency is optimistic. A commit is prepared against the log's head, and is prepared again if another process
commits something that bears on it first.
"""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from ..schemas.decisions import BranchStarted, Decision
from ..schemas.errors import BadInput, Conflict
from ..schemas.event import Event
from ..schemas.facts import Diagnosis, ModelCall, Rollout, Rubric, RunStarted, Task, Verdict
from ..schemas.pair import WORDING
from ..schemas.release import VERSION
from ..schemas.tokens import Packed
from ..schemas.values import DRIVER_ACTOR, Source, as_list, is_rule
from .log.base import WriteConflict
from .log.blob import Part, Tables
from .log.blocks import to_tables, with_columns
from .log.keys import claim_key, run_key, step_key
from .projections.database import Database
from .projections.index import DRIVER_ROLLOUT_ID, RunIndex

logger = logging.getLogger("rubricdb")

# A write gives up only once it has had both so many attempts and so much time.
_LEAST_ATTEMPTS = 10
_PATIENCE_S = 120.0
WORDING_AND_TASK = {*WORDING, "task"}  # Of a rubric, what never changes within a version.
# By tag, since `isinstance` is slow on Pydantic's models, and a step has thousands of events.
_HAVE_IDENTITIES = {Task.tag, Rubric.tag, Rollout.tag}
_PLACED_BY_A_ROLLOUT = {Rollout.tag, Verdict.tag, Diagnosis.tag, ModelCall.tag}
_STAMPED_FIELDS = ("run", "branch", "time")

Identity = tuple[str, str, int]  # An event's tag, id and version.


class Commit(NamedTuple):
    """Events that are ready for the log. The key makes a retry idempotent, and `parts` hold a large import's rows."""

    tables: Tables
    key: str
    parts: Mapping[Part, Path] = {}
    by_ids: bool = False  # Whether only a commit on the same ids is a conflict, and not any decision in the run.


def transact(
    database: Database,
    prepare: Callable[[], Commit | None],
    writers: Iterable["RunWriter"] = (),
    fencing_token: str | None = None,
) -> None:
    """Commits what `prepare` returns, durably and whole, and calls it again after a write conflict.

    One commit may span several runs, as `record` and imports need. The `writers` then need not read it back.
    """
    log = database.log
    with database.exclusive():
        deadline = time.monotonic() + _PATIENCE_S
        for attempt in count(1):
            head = database.refresh()
            commit = prepare()
            if commit is None:
                log.sync()  # The events are there already, but their writer may have died before it synced them.
                return
            try:
                number = log.append(
                    commit.tables,
                    commit.key,
                    driver=fencing_token,
                    checked_to=head,
                    parts=commit.parts,
                    by_ids=commit.by_ids,
                )
            except WriteConflict:
                log.forget_parts(commit.parts)
            else:
                for writer in writers:
                    writer.index.take_own_commit(number, commit.tables)
                if not commit.parts:  # A large import publishes by itself, in bounded memory.
                    database.take_own_commit(number)
                return
            if attempt >= _LEAST_ATTEMPTS and time.monotonic() >= deadline:
                raise Conflict(
                    f"Other processes wrote to the same run during each of {attempt} attempts, so this was not "
                    "written. Try again when the run is less busy."
                )


def checked_name(name: str, of: str = "run", longest: int = 200) -> str:
    """The name of a run or a judge, if it is fit to be one."""
    if not isinstance(name, str) or not name.strip() or len(name) > longest or not name.isprintable():
        raise BadInput(f"A {of}'s name is 1 to {longest:,} printable characters, and {name!r:.80} is not.")
    return name


def unique_key(*prefix: str) -> str:
    """A key that no other commit has."""
    return run_key(*prefix, uuid.uuid4().hex)


class RunWriter:
    """Writes to one run, and holds every event to the run's rules.

    - A recorded rollout never changes, and only a run's driver and its workers make its training rollouts.
    - A verdict lands on the branch, step and split of the rollout that it judged.
    - A version of a rubric has one wording.
    - Only its driver changes a driven run's tasks.
    """

    def __init__(self, database: Database, run: str) -> None:
        self.run = run
        self.index = RunIndex(database, run)
        self._database = database
        self._fencing_token: str | None = None
        self._is_a_worker = False

    def claim(self) -> None:
        """Becomes the run's driver. From now on, the log refuses the commits of every earlier one."""
        with self._database.exclusive():
            self._fencing_token = claim_key(self.run, self._database.log.claim(self.run))
            self.index.is_for_the_driver = True

    def work_for(self, driver: int) -> None:
        """Becomes a worker of the run's driver with this number, and is fenced off together with it.

        Its commits clash only with those on the same rollouts or groups, so neither holds the other up.
        """
        self._fencing_token = claim_key(self.run, driver)
        self._is_a_worker = self.index.is_for_the_driver = True

    def require_claim(self) -> None:
        """Raises if another driver has claimed the run, as far as the log has been read."""
        self._database.log.chain.require_current(self._fencing_token)

    def stamp(
        self, events: Iterable[Event], *, step: int | None = None, branch: int | None = None, basis: int | None = None
    ) -> list[Event]:
        """Gives events their run, branch and step, and decisions their basis: the last commit that they rest on.

        By default an event keeps its step, and goes on the current branch with the head as its basis. A rollout that
        has its place already keeps it, and so does what was said about one.
        """
        with self._database.exclusive():
            place: dict[str, Any] = {"run": self.run, "branch": self.index.branch if branch is None else branch}
            if step is not None:
                place["step"] = step
            decision_place = place | {"basis": self._database.log.chain.head if basis is None else basis}

        def stamped(event: Event) -> Event:
            if event.run == self.run and event.tag in _PLACED_BY_A_ROLLOUT:
                return event
            return event.model_copy(update=decision_place if isinstance(event, Decision) else place)

        return [stamped(event) for event in events]

    def stamp_table(self, table: pa.Table, **fields: Any) -> pa.Table:
        """As `stamp`, for facts that are too many to copy one by one. `fields` are set in every row, beside the run."""
        values = {"run": self.run, **fields}
        scalars = {name: pa.scalar(value, table[name].type) for name, value in values.items()}
        return with_columns(table, {name: pa.repeat(scalar, table.num_rows) for name, scalar in scalars.items()})

    def start_of_run(self, source: Source) -> list[Event]:
        """The event that starts a run which no recipe drives, unless the run exists."""
        return [] if self.index.exists else [RunStarted(run=self.run, source=source, package_version=VERSION)]

    def append(self, events: Sequence[Event], kind: str) -> None:
        """Commits stamped events. `kind` goes into the commit's key, and says which path wrote it."""
        self.transact(lambda: events, kind)

    def append_to_step(self, events: Sequence[Event], branch: int, step: int, phase: str) -> None:
        """Commits a driver's stamped events under the key by which replay finds that phase of the step."""
        with self._database.exclusive():
            key = step_key(self.run, branch, step, phase, self.rounds(branch, step, phase))
            transact(self._database, lambda: self._checked(events, key), [self], self._fencing_token)

    def rounds(self, branch: int, step: int, phase: str) -> int:
        """How many commits a phase of a step has, of those that were read."""
        number_of = self._database.log.chain.number_of
        return next(n for n in count() if number_of(step_key(self.run, branch, step, phase, n)) is None)

    def transact(self, decide: Callable[[], Sequence[Event]], kind: str) -> Sequence[Event]:
        """Commits the stamped events that `decide` returns, and returns them. It is asked again after a conflict."""
        events: Sequence[Event] = ()

        def prepare() -> Commit | None:
            nonlocal events
            events = decide()
            return self._checked(events, unique_key(self.run, kind)) if events else None

        transact(self._database, prepare, [self], self._fencing_token)
        return events

    def start_branch(self, step: int, cause: str, inherited: Sequence[Event] = (), ahead: Sequence[Event] = ()) -> None:
        """Abandons the steps after `step`.

        Of their events, the new branch has those `inherited` from its start, and those `ahead` in their own steps.
        """
        logger.warning("Run %r goes on from step %d on a new branch: %s.", self.run, step, cause)
        with self._database.exclusive():
            parent = self.index.branch
            started = BranchStarted(parent=parent, actor=DRIVER_ACTOR, cause=cause)
            events = self.stamp([started, *inherited], step=step, branch=parent + 1)
            events += [event.model_copy(update={"branch": parent + 1}) for event in ahead]
            key = run_key(self.run, "branch", parent + 1)
            transact(self._database, lambda: self._checked(events, key), [self], self._fencing_token)

    def _checked(self, events: Sequence[Event], key: str) -> Commit:
        is_retry = self._database.log.chain.number_of(key) is not None  # The log holds it against the first try.
        facts = [] if is_retry else [event for event in events if self._is_subject_to_rules(event)]
        recorded = self.recorded(facts)
        for fact in facts:
            earlier = recorded.get(identity(fact))
            refusal = self.refusal(fact, earlier)
            if refusal is not None:
                raise refusal
            if earlier is not None and isinstance(fact, Rollout):
                raise Conflict(f"Another process has just recorded the rollout {fact.id!r} of run {self.run!r}.")
        return Commit(to_tables(events), key, by_ids=self._is_a_worker)

    def _is_subject_to_rules(self, event: Event) -> bool:
        if event.tag not in _HAVE_IDENTITIES:
            return False
        if self._fencing_token is None:
            return True
        # A rule picks an id that has no wording yet, and a person who races it overrides it.
        if isinstance(event, Rubric):
            return not is_rule(event.actor) and event.actor != DRIVER_ACTOR
        return isinstance(event, Rollout)

    def recorded(self, facts: Sequence[Event]) -> dict[Identity, Event]:
        """What the run already holds under the identities of these facts."""
        ids: dict[str, list[str]] = defaultdict(list)
        for tag, id_, _ in map(identity, facts):
            ids[tag].append(id_)
        index = self.index
        found = [*index.tasks(ids[Task.tag]), *index.wordings(ids[Rubric.tag]), *index.rollouts(ids[Rollout.tag])]
        return {identity(fact): fact for fact in found}

    def refusal(self, fact: Event, earlier: Event | None) -> BadInput | None:
        """Why the run's rules refuse a fact, if they do. `earlier` is the one that has its identity."""
        match fact:
            case Rollout() if earlier is None:
                is_drivers = fact.split == "train" or DRIVER_ROLLOUT_ID.fullmatch(fact.id)
                if is_drivers and self._is_outsider():
                    return BadInput(intruding_rollout(self.run, fact.id, fact.split))
            case Rollout() if name := differing_field(earlier, fact, Rollout.model_fields):
                return Conflict(changed_rollout(self.run, fact.id, name, getattr(earlier, name), getattr(fact, name)))
            case Rubric() if earlier is not None:
                if name := differing_field(earlier, fact, sorted(fact.model_fields_set & WORDING_AND_TASK)):
                    return reworded_version(self.run, fact, name)
            case Task() if earlier is not None and self._is_outsider():
                if name := differing_field(earlier, fact, sorted(fact.model_fields_set - {"step"})):
                    return Conflict(
                        f"Run {self.run!r} already has the task {fact.id!r}, with another {name}. Only its driver "
                        "changes the tasks of a run that a recipe drives. Give this one another id."
                    )
        return None

    def _is_outsider(self) -> bool:
        """Whether a recipe drives the run, and this is not its driver."""
        return self._fencing_token is None and self.index.is_driven


def identity(fact: Any) -> Identity:
    """What makes a task, a rubric's wording or a rollout the same one when it is sent again."""
    return fact.tag, fact.id, fact.version if fact.tag == Rubric.tag else 0


def _field(event: Event, name: str) -> Any:
    """A field's value, with no list made of a token array. Another array, which `model_copy` lets in, becomes one."""
    value = vars(event)[name]
    return value if isinstance(value, Packed) else as_list(value)


def differing_field(old: Any, new: Any, names: Iterable[str]) -> str | None:
    """The first of these fields in which two events differ, apart from those that the ledger stamps."""
    compared = (name for name in names if name not in _STAMPED_FIELDS)
    return next((name for name in compared if _field(old, name) != _field(new, name)), None)


def changed_rollout(run: str, id_: str, name: str, old: Any, new: Any) -> str:
    """The message for a rollout that is sent again with another value. Long ones are shown from where they part."""
    texts = repr(old), repr(new)
    alike = sum(takewhile(bool, map(str.__eq__, *texts)))
    old, new = (f"…{text[alike - 20 :]}" if alike > 40 else text for text in texts)
    return (
        f"Run {run!r} already has the rollout {id_!r}, with {name} {old:.60} "
        f"where this one has {new:.60}. A recorded rollout cannot change."
    )


def reworded_version(run: str, rubric: Rubric, name: str) -> Conflict:
    return Conflict(
        f"Run {run!r} already has version {rubric.version} of {rubric.id!r}, with another {name}. "
        "Record the new wording as a new version."
    )


def intruding_rollout(run: str, id_: str, split: str) -> str:
    """The message for an outside rollout that would steer a driven run's rules, or take an id from its driver."""
    if split != "train":
        return f"Run {run!r} is driven by a recipe, which keeps ids such as {id_!r} for its own rollouts. Use another."
    return (
        f"Run {run!r} is driven by a recipe, which makes its training rollouts, and {id_!r} is not "
        "one of them. Choose another name for the run."
    )
