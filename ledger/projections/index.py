"""What a writer must know of its run in order to check a commit: its branches, and the ids that it holds."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from ...schemas.decisions import BranchStarted
from ...schemas.event import Event
from ...schemas.facts import Rollout, Rubric, RunStarted, Task, Verdict
from ..log.blob import Tables
from ..log.blocks import Block, table_rows, to_events
from ..log.reading import Whereabouts, read_events
from .database import Database
from .lineage import Lineage, branch_starts
from .lookups import recorded_ids
from .pool import PoolFold
from .views import live

# STEP-SLOT-SAMPLE. In a driven run, only the driver makes such ids.
DRIVER_ROLLOUT_ID = re.compile(r"[1-9][0-9]*-0[0-9]{3}-[a-z]*[0-9]+")

_INDEXED_TYPES = (RunStarted, BranchStarted, Task, Rubric, Rollout)
# Further behind than this, asking the database is quicker than reading each commit.
_MOST_COMMITS_READ = 50
_MOST_EVENTS_READ = 200_000
_AMONG_IDS = "IN (SELECT unnest($ids::VARCHAR[]))"


class Place(NamedTuple):
    """Where a rollout is, in the log and in its run."""

    in_log: Whereabouts
    branch: int
    step: int
    split: str


class RunIndex:
    """An index of one run, as far as the log has been read.

    Each part is loaded from the database when it is first needed. From then on it follows the new commits alone, since
    a writer that asked the database at every attempt could lose every race against a fast run.
    """

    def __init__(self, database: Database, run: str) -> None:
        self.is_for_the_driver = False  # A driver's state knows its own rollouts, so the index leaves them out.
        self._database = database
        self._run = run
        self._head: int | None = None
        self._exists = self._is_driven = False
        self._branch_starts: dict[int, int] = {}
        self._places: dict[int, dict[str, Place]] = defaultdict(dict)  # By branch and id.
        self._places_head = 0
        self._forget_content()

    def _forget_content(self) -> None:
        self._pool = PoolFold()
        self._ids_in_pool: set[str] = set()
        self._revised_versions: dict[str, int] | None = None
        self._tasks: dict[str, Task | None] | None = None  # Every id, with the task once it has been read.

    @property
    def head(self) -> int:
        return self._database.log.chain.head

    @property
    def exists(self) -> bool:
        self._catch_up()
        return self._exists

    @property
    def is_driven(self) -> bool:
        self._catch_up()
        return self._is_driven

    @property
    def branch(self) -> int:
        """The run's current branch."""
        self._catch_up()
        return max(self._branch_starts, default=0)

    def places(self, ids: Collection[str], branch: int) -> dict[str, Place]:
        """Of those of these rollouts that a branch has, its own or inherited."""
        if not ids or not self.exists or branch > self.branch:
            return {}
        self._load_places()
        lineage = Lineage.of(branch, self._branch_starts)
        found = ((id_, places[id_]) for places in self._places.values() for id_ in ids if id_ in places)
        return {id_: place for id_, place in found if lineage.holds(place.branch, place.step)}

    def rollouts(self, ids: Collection[str]) -> list[Rollout]:
        """Those of the current branch that have these ids, whole."""
        places = self.places(list(filter(self._is_indexed, ids)), self.branch)
        found = read_events(self._database.log, Rollout, (one.in_log for one in places.values()), "id", list(places))
        return [one for one in found if one.run == self._run and one.branch == places[one.id].branch]

    def tasks(self, ids: Collection[str]) -> list[Task]:
        """These tasks, each as it was last recorded."""
        if not ids or not self.exists:
            return []
        if self._tasks is None:
            self._tasks = dict.fromkeys(recorded_ids(self._database, self._run, Task, abandoned_too=False))
        unread = [id_ for id_ in ids if id_ in self._tasks and self._tasks[id_] is None]
        if unread:
            table = self._query(f"FROM {live('tasks', f'run = $run AND id {_AMONG_IDS}')}", unread)
            self._tasks |= {task.id: task for task in to_events(Task, table)}
        return list(filter(None, map(self._tasks.get, ids)))

    def wordings(self, ids: Collection[str]) -> list[Rubric]:
        """The wording of each version of these rubrics."""
        if not ids or not self.exists:
            return []
        wanted = set(ids)
        unread = wanted - self._ids_in_pool
        if unread:
            table = self._query(f"FROM {live('rubrics', f'run = $run AND id {_AMONG_IDS}')}", unread)
            for wording in to_events(Rubric, table):
                self._pool.apply(wording, 0)
            self._ids_in_pool |= unread
        return [wording for wording in self._pool.wordings.values() if wording.id in wanted]

    def revised_versions(self) -> dict[str, int]:
        """The newest version of each rubric that has a wording after its first."""
        if not self.exists:
            return {}
        if self._revised_versions is None:
            query = f"SELECT id, max(version) FROM {live('rubrics', 'run = $run AND version > 1')} GROUP BY id"
            self._revised_versions = dict(table_rows(self._database.query(query, {"run": self._run})))
        return self._revised_versions

    def verdicts(self, rollouts: Collection[str]) -> pa.Table:
        """On the rollouts that have these ids on any branch, oldest first."""
        return self._query(f"FROM {Verdict.table} WHERE run = $run AND rollout {_AMONG_IDS}", rollouts)

    def take_own_commit(self, number: int, tables: Tables) -> None:
        """Saves reading back a commit that this process has just made."""
        if self._head != number - 1:
            return
        blocks: list[Block] = []
        first_row = 0
        for event_type, table in tables.items():
            blocks.append(Block(number, first_row, event_type, table))
            first_row += table.num_rows
        self._pool, self._ids_in_pool = PoolFold(), set()  # They were kept for the attempts at this commit.
        self._take_commit(number, blocks)

    def _query(self, rows: str, ids: Iterable[str]) -> pa.Table:
        return self._database.query(f"{rows} ORDER BY commit, row", {"run": self._run, "ids": sorted(set(ids))})

    def _is_indexed(self, rollout: str) -> bool:
        return not (self.is_for_the_driver and self._is_driven and DRIVER_ROLLOUT_ID.fullmatch(rollout))

    def _catch_up(self) -> None:
        log = self._database.log
        head = log.chain.head
        if self._head == head:
            return
        if (
            self._head is None
            or head - self._head > _MOST_COMMITS_READ
            or log.chain.events_after(self._head) > _MOST_EVENTS_READ
        ):
            self._load()
            return
        for number in range(self._head + 1, head + 1):
            self._take_commit(number, log.blocks(number, only=_INDEXED_TYPES))

    def _load(self) -> None:
        head = self.head
        query = "SELECT settings IS NOT NULL AS driven FROM runs WHERE run = $run"
        starts = self._database.rows(query, {"run": self._run}) if head else []
        self._exists = bool(starts)
        self._is_driven = any(start["driven"] for start in starts)
        self._branch_starts = branch_starts(self._database, self._run) if starts else {}
        self._forget_content()
        if not starts:
            self._places_head = head
            self._revised_versions = {}
        self._head = head

    def _load_places(self) -> None:
        head = self.head
        if self._places_head == head:
            return
        where = f"run = $run AND commit > {self._places_head:d}"
        if self.is_for_the_driver and self._is_driven:
            where += f" AND NOT regexp_full_match(id, '{DRIVER_ROLLOUT_ID.pattern}')"
        query = f"SELECT commit, row, id, branch, step, split FROM rollouts WHERE {where}"
        for commit, row, id_, branch, step, split in table_rows(self._database.query(query, {"run": self._run})):
            self._places[branch][id_] = Place((commit, row), branch, step, split)
        self._places_head = head

    def _take_commit(self, number: int, blocks: Iterable[Block]) -> None:
        has_places = self._places_head == number - 1
        for block in blocks:
            if block.event_type is Rollout and has_places:
                self._take_rollouts(block)
            elif block.event_type is Task and self._tasks is not None:
                self._tasks |= {id_: None for run, id_ in block.rows("run", "id") if run == self._run}
            elif block.event_type in (RunStarted, BranchStarted, Rubric):
                for event in to_events(block.event_type, block.table):
                    if event.run == self._run:
                        self._take(event)
        # Last, so that a commit which a Ctrl-C interrupted here is taken again.
        if has_places:
            self._places_head = number
        self._head = number

    def _take_rollouts(self, block: Block) -> None:
        rows: Iterable[Any] = block.rows("run", "id", "branch", "step", "split")
        for row, (run, id_, branch, step, split) in enumerate(rows, block.first_row):
            if run == self._run and self._is_indexed(id_):
                self._places[branch][id_] = Place((block.commit, row), branch, step, split)

    def _take(self, event: Event) -> None:
        match event:
            case RunStarted():
                self._exists = True
                self._is_driven |= event.settings is not None
            case BranchStarted():
                self._branch_starts[event.branch] = event.step
                self._forget_content()
            case Rubric():
                if event.id in self._ids_in_pool:
                    self._pool.apply(event, 0)
                if self._revised_versions is not None and event.version > self._revised_versions.get(event.id, 1):
                    self._revised_versions[event.id] = event.version
