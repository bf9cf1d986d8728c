"""What a writer must know of its run in order to check a commit: its branches, and the ids that it holds."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from ...schemas.decisions import BranchStarted
from ...schemas.facts import Rollout, Rubric, RunStarted, Task, Verdict
from ...schemas.values import is_person
from ..log.blob import LISTED_FIELDS, Tables
from ..log.reading import Whereabouts, read_events
from .database import Database
from .feeds import Feed, Finder
from .lineage import Lineage
from .pool import PoolFold

# STEP-SLOT-SAMPLE. In a driven run, only the driver makes such ids.
DRIVER_ROLLOUT_ID = re.compile(r"[1-9][0-9]*-0[0-9]{3}-[a-z]*[0-9]+")


class Place(NamedTuple):
    """Where a rollout is, in the log and in its run."""

    in_log: Whereabouts
    branch: int
    step: int
    split: str


class _Revision(NamedTuple):
    """A rubric's wording after its first."""

    id: str
    version: int
    branch: int
    step: int
    actor: str | None


def _counts(event: Task | Rubric | _Revision, lineage: Lineage) -> bool:
    """Whether a branch has an event. Every branch inherits what people did."""
    return lineage.holds(event.branch, event.step) or is_person(event.actor)


class RunIndex:
    """An index of one run, as far as the log has been read. Each part of it catches up only when it is asked."""

    def __init__(self, database: Database, run: str) -> None:
        self.is_for_the_driver = False  # A driver's state knows its own rollouts, so the index leaves them out.
        self._database = database
        self._run = run
        self._exists = self._is_driven = False
        self._branch_starts: dict[int, int] = {}
        self._places: dict[int, dict[str, Place]] = defaultdict(dict)  # By branch and id.
        self._revisions: set[_Revision] = set()
        self._start_feed = Feed(database, run, RunStarted, ["settings"], self._take_start)
        self._branch_feed = Feed(database, run, BranchStarted, ["branch", "step"], self._take_branch)
        self._place_feed = Feed(database, run, Rollout, LISTED_FIELDS[1:], self._take_place)
        self._revision_feed = Feed(database, run, Rubric, _Revision._fields, self._take_wording)
        self._tasks = Finder(database, run, Task, "id")
        self._wordings = Finder(database, run, Rubric, "id")
        self._verdicts = Finder(database, run, Verdict, "rollout")

    @property
    def head(self) -> int:
        return self._database.log.chain.head

    @property
    def exists(self) -> bool:
        self._start_feed.catch_up()
        return self._exists

    @property
    def is_driven(self) -> bool:
        self._start_feed.catch_up()
        return self._is_driven

    @property
    def branch(self) -> int:
        """The run's current branch."""
        self._branch_feed.catch_up()
        return max(self._branch_starts, default=0)

    def places(self, ids: Collection[str], branch: int) -> dict[str, Place]:
        """Of those of these rollouts that a branch has, its own or inherited."""
        if not ids or not self.exists or branch > self.branch:
            return {}
        not_the_drivers = f"NOT regexp_full_match(id, '{DRIVER_ROLLOUT_ID.pattern}')"
        self._place_feed.catch_up(not_the_drivers if self.is_for_the_driver and self._is_driven else "true")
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
        lineage = self._lineage()
        newest = {task.id: task for task in self._tasks.events(ids) if _counts(task, lineage)}
        return list(newest.values())

    def wordings(self, ids: Collection[str]) -> list[Rubric]:
        """The wording of each version of these rubrics."""
        if not ids or not self.exists:
            return []
        lineage = self._lineage()
        pool = PoolFold()
        for wording in self._wordings.events(ids):
            if _counts(wording, lineage):
                pool.apply(wording, 0)
        return list(pool.wordings.values())

    def revised_versions(self) -> dict[str, int]:
        """The newest version of each rubric that has a wording after its first."""
        if not self.exists:
            return {}
        self._revision_feed.catch_up("version > 1")
        lineage = self._lineage()
        return dict(sorted((one.id, one.version) for one in self._revisions if _counts(one, lineage)))

    def verdicts(self, rollouts: Collection[str]) -> pa.Table:
        """On the rollouts that have these ids on any branch, oldest first."""
        return self._verdicts.table(rollouts)

    def take_own_commit(self, number: int, tables: Tables) -> None:
        """Saves reading back the rollouts of a commit that this process has just made."""
        self._place_feed.take_own_commit(number, tables)

    def _lineage(self) -> Lineage:
        return Lineage.of(self.branch, self._branch_starts)

    def _is_indexed(self, rollout: str) -> bool:
        return not (self.is_for_the_driver and DRIVER_ROLLOUT_ID.fullmatch(rollout) and self.is_driven)

    def _take_start(self, _commit: int, _row: int, settings: str | None) -> None:
        self._exists = True
        self._is_driven |= settings is not None

    def _take_branch(self, _commit: int, _row: int, branch: int, step: int) -> None:
        self._branch_starts[branch] = step

    def _take_place(self, commit: int, row: int, id_: str, branch: int, step: int, split: str) -> None:
        if self._is_indexed(id_):
            self._places[branch][id_] = Place((commit, row), branch, step, split)

    def _take_wording(
        self, _commit: int, _row: int, id_: str, version: int, branch: int, step: int, actor: str | None
    ) -> None:
        if version > 1:
            self._revisions.add(_Revision(id_, version, branch, step, actor))
