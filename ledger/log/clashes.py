"""Whether events that were checked against the log still hold, after the commits that got in ahead of them.

Readers of a Kafka topic apply this to decide what the log is, so it is part of the format and must not change.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from ...schemas.facts import PathImported
from .blob import Blob, Tables

# These bear on one rollout or task, which the field names. Any other event bears on its whole run.
_SUBJECTS = {"rollout": ("rollout", "id"), "verdict": ("rollout", "rollout"), "task": ("task", "id")}
_COMMITS_REMEMBERED = 64


class Footprint(NamedTuple):
    """The runs, rollouts and tasks that a commit bears on."""

    runs: set[str]
    whole_runs: set[str]
    subjects: set[tuple[str, str, str]]
    is_import: bool

    def is_upset_by(self, other: "Footprint") -> bool:
        upsetting = other.runs if self.is_import else other.whole_runs
        return not (self.runs.isdisjoint(upsetting) and self.subjects.isdisjoint(other.subjects))


def footprint(tables: Tables) -> Footprint:
    """The footprint of a commit's first blob. Only an import has parts, and that blob names each of its runs."""
    found = Footprint(set(), set(), set(), PathImported in tables)
    for event_type, table in tables.items():
        runs = table["run"].unique().to_pylist()
        found.runs.update(runs)
        if event_type.tag in _SUBJECTS:
            kind, field = _SUBJECTS[event_type.tag]
            pairs = zip(table["run"].to_pylist(), table[field].to_pylist(), strict=True)
            found.subjects.update((run, kind, name) for run, name in pairs)
        else:
            found.whole_runs.update(runs)
    return found


class Clashes:
    """Finds write conflicts."""

    def __init__(self, read: Callable[[int], Blob]) -> None:
        self._of_commit = lru_cache(_COMMITS_REMEMBERED)(lambda number: footprint(read(number).tables()))

    def between(self, events: Callable[[], Tables], checked_to: int | None, head: int) -> bool:
        if checked_to is None or checked_to >= head:
            return False
        own = footprint(events())
        return any(own.is_upset_by(self._of_commit(number)) for number in range(checked_to + 1, head + 1))
