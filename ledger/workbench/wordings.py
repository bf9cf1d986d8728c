"""Which wording of which rubrics a recorded rollout is judged on."""

from collections.abc import Sequence
from typing import NamedTuple

from ...schemas.errors import BadInput, suggest
from ...schemas.facts import Rubric
from ...schemas.pair import WORDING, Pair
from ..edits.rubrics import changed_fields, require_wording
from ..projections.pool import first_names
from ..reports.lookups import newest_versions, task_ids
from ..reports.names import RUBRICS_NAMED_IN, unknown_name, version_meant
from ..reports.pool import pool_of
from ..reports.scope import Scope

_NOTES_ON_VERSIONS = 5


class Chosen(NamedTuple):
    """The rubrics to judge on. The run has yet to record the `new` ones among them."""

    rubrics: list[Rubric]
    new: list[Rubric]
    notes: list[str]


class Wordings:
    """A run's rubrics, whether they are in its pool or only verdicts name them."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._pool = pool_of(scope)
        self._newest = newest_versions(scope)
        self._ids = {name: id_ for id_, name in first_names(self._pool.active_rubrics()).items()}

    def of(self, id_: str, version: int) -> Rubric:
        return self._pool.wordings.get((id_, version)) or Rubric(id=id_, version=version)

    def current(self, id_: str) -> Rubric:
        """The newest wording. In a driven run it is the pool's, whatever others have recorded."""
        if self._scope.run["driven"] and id_ in self._pool.rubrics:
            return self._pool.rubrics[id_].wording
        if id_ not in self._newest:
            raise unknown_name(self._scope, "rubric", id_, *RUBRICS_NAMED_IN)
        return self.of(id_, self._newest[id_])

    def revised(self) -> dict[str, int]:
        """The current version of each rubric that has more than one."""
        current = (self.current(id_) for id_, version in self._newest.items() if version > 1)
        return {rubric.id: rubric.version for rubric in current if rubric.version > 1}

    def all(self) -> list[Rubric]:
        return [self.current(id_) for id_ in sorted(self._newest)]

    def active(self) -> list[Rubric]:
        """A driven run's active pool. Of any other run, each rubric that has not been retired."""
        if self._scope.run["driven"]:
            return [rubric.wording for rubric in self._pool.active_rubrics()]
        retired = {id_ for id_, rubric in self._pool.rubrics.items() if rubric.status == "retired"}
        return [rubric for rubric in self.all() if rubric.id not in retired]

    def choose(self, pairs: Sequence[Pair], ids: Sequence[str], version: int | None) -> Chosen:
        """The rubrics of `ids`, from among `pairs` or the run's. By default all pairs, or else the active ones."""
        if version is not None:
            if len(ids) != 1 or pairs:
                raise BadInput("A version belongs to one rubric of the run. Name that rubric alone, and no file.")
            return Chosen([self.of(ids[0], version_meant(self._scope, ids[0], version))], [], [])
        if not pairs and not ids:
            return Chosen(self.active(), [], [])
        given = {pair.full_id: pair for pair in pairs}
        wanted = list(dict.fromkeys(ids or given))
        self._require_known(wanted, given)
        rubrics = [self._wording_for(given[id_]) if id_ in given else self.current(id_) for id_ in wanted]
        from_pairs = [rubric for id_, rubric in zip(wanted, rubrics, strict=True) if id_ in given]
        new = [rubric for rubric in from_pairs if (rubric.id, rubric.version) not in self._pool.wordings]
        return Chosen(rubrics, new, self._notes(from_pairs, new))

    def _require_known(self, ids: Sequence[str], given: dict[str, Pair]) -> None:
        unknown = [id_ for id_ in ids if id_ not in given and id_ not in self._newest]
        if unknown and given:
            hint = suggest(unknown[0], [*given, *self._newest])
            raise BadInput(f"There is no rubric {unknown[0]!r}, among those given or in the run.{hint}")
        pairs = [given[id_] for id_ in ids if id_ in given]
        tasks = task_ids(self._scope) if any(pair.task for pair in pairs) else set()
        for pair in pairs:
            require_wording(pair.id, pair.criterion)
            if pair.task is not None and pair.task not in tasks:
                hint = suggest(pair.task, tasks)
                raise BadInput(f"The rubric {pair.id!r} is for the task {pair.task!r}, which the run lacks.{hint}")

    def _wording_for(self, pair: Pair) -> Rubric:
        """The version that reads as the pair does, else a new one. A version that only verdicts name takes it too."""
        id_ = self._ids.get(pair.full_id, pair.full_id)
        newest = self._newest.get(id_, 0)
        fields = pair.model_dump(include=set(WORDING))
        for version in range(newest, 0, -1):
            known = self._pool.wordings.get((id_, version))
            if known is not None and not changed_fields(known, fields):
                return known
        is_unworded = newest > 0 and (id_, newest) not in self._pool.wordings
        return pair.as_rubric(id=id_, version=newest if is_unworded else newest + 1)

    def _notes(self, rubrics: Sequence[Rubric], new: Sequence[Rubric]) -> list[str]:
        notes = []
        for rubric in rubrics:
            newest = self._newest.get(rubric.id, rubric.version)
            if rubric.version > newest:
                notes.append(f"{rubric.id} reads otherwise than in the run, so this is its version {rubric.version}.")
            elif rubric.version < newest:
                notes.append(f"{rubric.id} reads as its version {rubric.version}, and the newest is {newest}.")
        if len(notes) > _NOTES_ON_VERSIONS:
            notes[_NOTES_ON_VERSIONS:] = [f"The versions of {len(notes) - _NOTES_ON_VERSIONS:,} more differ likewise."]
        if new and self._scope.run["driven"]:
            notes.append("The pool that the run trains on stays as it is. rubric load changes that.")
        return notes
