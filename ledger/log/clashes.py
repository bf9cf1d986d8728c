"""Whether events that were checked against the log still hold, after the commits that got in ahead of them.

Readers of a Kafka topic apply these rules to decide what the log is. They are part of the format, and cannot change.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ...schemas.facts import PathImported
from .blob import Blob, Part, Tables
from .blocks import table_rows

Subject = tuple[str, str, str]  # A run, a kind of thing, and its id.

# These bear on one rollout, task or group, which the field names. Any other event bears on its whole run.
_SUBJECTS = {"rollout": ("rollout", "id"), "verdict": ("rollout", "rollout"), "task": ("task", "id")}
_SUBJECTS |= {"group_claimed": ("group", "group")}
# Facts from outside are checked against the rubrics that they name, and how their runs were started and branched.
_WORDED = {"rubric": ("rubric", "id")}
_JUDGED = {"verdict": ("rubric", "rubric")}
_SHAPE_A_RUN = ("run_started", "branch_started")
_COMMITS_REMEMBERED = 64
_FEW_ROWS = 10_000  # Of more, Arrow drops the repeats before Python sees them.


class Footprint(NamedTuple):
    """The runs, rollouts, tasks and rubrics that a commit's first blob bears on."""

    runs: set[str]
    whole_runs: set[str]
    subjects: set[Subject]
    rubrics: set[Subject]
    reshaped_runs: set[str]
    is_import: bool

    def is_upset_by(self, other: "Footprint") -> bool:
        """The rule for decisions and a driver's commits, and for all that format 1 stored in a topic."""
        upsetting = other.runs if self.is_import else other.whole_runs
        return not (self.runs.isdisjoint(upsetting) and self.subjects.isdisjoint(other.subjects))


def _named(tables: Tables, *rules: dict[str, tuple[str, str]]) -> set[Subject]:
    """The subjects that these tables name. Each rule gives, for an event's tag, a kind and the field with its id."""
    found: set[Subject] = set()
    for event_type, table in tables.items():
        for kind, field in (rule[event_type.tag] for rule in rules if event_type.tag in rule):
            pairs = table.select(["run", field])
            if pairs.num_rows > _FEW_ROWS:
                pairs = pairs.group_by(["run", field], use_threads=False).aggregate([])
            found.update((run, kind, name) for run, name in table_rows(pairs))
    return found


def footprint(tables: Tables, *, has_parts: bool = False) -> Footprint:
    """The footprint of a commit's first blob. Only an import has parts, and that blob names each of its runs."""
    found = Footprint(set(), set(), _named(tables, _SUBJECTS), _named(tables, _WORDED), set(), PathImported in tables)
    for event_type, table in tables.items():
        runs = table["run"].unique().to_pylist()
        found.runs.update(runs)
        if event_type.tag not in _SUBJECTS:
            found.whole_runs.update(runs)
        if has_parts or event_type.tag in _SHAPE_A_RUN:
            found.reshaped_runs.update(runs)
    return found


class IdFootprint:
    """What recorded or imported facts bear on. Parts are read only once another commit has touched one of the runs."""

    def __init__(self, tables: Tables, parts: Sequence[Part], read_part: Callable[[Part], Blob]) -> None:
        self._tables = tables
        self._parts = parts
        self._read_part = read_part
        self._runs = {run for table in tables.values() for run in table["run"].unique().to_pylist()}

    def is_upset_by(self, other: Footprint) -> bool:
        if not self._runs.isdisjoint(other.reshaped_runs):
            return True
        theirs = {subject for subject in other.subjects | other.rubrics if subject[0] in self._runs}
        return bool(theirs) and self._may_hold(theirs) and any(theirs & own for own in self._subjects())

    def _subjects(self) -> Iterator[set[Subject]]:
        yield _named(self._tables, _SUBJECTS, _WORDED, _JUDGED)
        for part in self._parts:
            yield _named(self._read_part(part).tables(), _SUBJECTS, _WORDED, _JUDGED)

    @cached_property
    def _sorted_hashes(self) -> np.ndarray:
        """An index of 8 bytes an id. A set of the ids themselves would not fit in memory."""
        return np.sort(np.concatenate([_hashes(subjects) for subjects in self._subjects()]))

    def _may_hold(self, subjects: set[Subject]) -> bool:
        wanted = _hashes(subjects)
        own = self._sorted_hashes
        return bool((own.searchsorted(wanted, "left") < own.searchsorted(wanted, "right")).any())


def _hashes(subjects: Iterable[Subject]) -> np.ndarray:
    return np.fromiter(map(hash, subjects), np.int64)


class Clashes:
    """Finds write conflicts."""

    def __init__(self, read: Callable[[int], Blob]) -> None:
        def of_commit(number: int) -> Footprint:
            blob = read(number)
            return footprint(blob.tables(), has_parts=bool(blob.footer.parts))

        self._of_commit = lru_cache(_COMMITS_REMEMBERED)(of_commit)

    def between(self, own: Callable[[], Footprint | IdFootprint], checked_to: int | None, head: int) -> bool:
        """Whether a commit after `checked_to` clashes with the footprint that `own` gives."""
        if checked_to is None or checked_to >= head:
            return False
        mine = own()
        return any(mine.is_upset_by(self._of_commit(number)) for number in range(checked_to + 1, head + 1))
