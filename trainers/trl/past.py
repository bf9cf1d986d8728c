"""What a run already holds, and whether a training may go on with it."""

from typing import Any

from ...ledger.ledger import Ledger, database_of
from ...ledger.projections.checkpoints import checkpoints_on_disk, location
from ...ledger.projections.views import live
from ...ledger.reports.runs import RunRow, list_runs
from ...schemas.errors import BadInput
from ...schemas.values import Source

_ANOTHER_NAME = "choose another name for the run"


class Past:
    """Each call reads the ledger as it is now."""

    def __init__(self, ledger: Ledger, run: str, source: Source) -> None:
        self._ledger, self._run, self._source = ledger, run, source

    def _column(self, query: str) -> list[Any]:
        database = database_of(self._ledger)
        return database.query(query, {"run": self._run}).column(0).to_pylist()

    def about(self) -> RunRow | None:
        database = database_of(self._ledger)
        return next(iter(list_runs(database, self._run)), None)

    def ids(self, table: str) -> set[str]:
        return set(self._column(f"SELECT id FROM {live(table, 'run = $run')}"))

    def last_step(self, table: str) -> int:
        return self._column(f"SELECT coalesce(max(step), 0) FROM {live(table, 'run = $run')}")[0]

    def next_slot(self, prefix: str, step: int) -> int:
        slot = f"try_cast(regexp_extract(id, '^{prefix}-(\\d+)-', 1) AS BIGINT)"
        rollouts = live("rollouts", f"run = $run AND step = {step:d}")
        return self._column(f"SELECT coalesce(max({slot}) + 1, 0) FROM {rollouts}")[0]

    def require_own(self) -> None:
        """A run that only has tasks, rubrics or evaluations so far may be taken up."""
        if (about := self.about()) is None:
            return
        was_attached = self._column("SELECT 1 FROM driver_claims WHERE run = $run LIMIT 1")
        has_trained = self._column("SELECT 1 FROM rollouts WHERE run = $run AND split = 'train' LIMIT 1")
        if about["source"] != self._source or (has_trained and not was_attached):
            how = "with a recipe" if self._source == "drive" else "without a recipe"
            raise BadInput(f"Run {self._run!r} exists, and attach() {how} did not make it. Choose another name for it.")

    def require_to_go_on_from(self, step: int) -> None:
        self.require_own()
        database = database_of(self._ledger)
        if step == 0 and (saved := checkpoints_on_disk(database, self._run)):
            raise BadInput(
                f"Run {self._run!r} has a checkpoint of step {saved[-1].step}, and this training starts from step 0. "
                f"Call train(resume_from_checkpoint={location(database, saved[-1])!r}), or {_ANOTHER_NAME}."
            )
        finished = self.last_step("steps")
        if step > finished and self._column(f"SELECT 1 FROM steps WHERE run = $run AND step = {step:d}"):
            raise BadInput(
                f"Run {self._run!r} has since gone back, and is at step {finished}: the checkpoint of step {step} is "
                f"from a branch that it abandoned. Resume from one of step {finished} or earlier, or {_ANOTHER_NAME}."
            )
