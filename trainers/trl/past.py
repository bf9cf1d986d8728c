"""What a run already holds, and whether a training may go on with it."""

from ...ledger.ledger import Ledger, database_of
from ...ledger.projections import lookups
from ...ledger.projections.checkpoints import loadable_checkpoints, location
from ...ledger.reports.runs import RunRow, list_runs
from ...schemas.errors import BadInput
from ...schemas.facts import Rollout, Rubric, StepTrained, Task
from ...schemas.values import Source

_ANOTHER_NAME = "choose another name for the run"


class Past:
    """A run's record, as it is at each call."""

    def __init__(self, ledger: Ledger, run: str, source: Source) -> None:
        self._ledger = ledger
        self._run = run
        self._source = source

    def about(self) -> RunRow | None:
        database = database_of(self._ledger)
        return next(iter(list_runs(database, self._run)), None)

    def ids(self, event_type: type[Task | Rubric]) -> set[str]:
        return lookups.recorded_ids(database_of(self._ledger), self._run, event_type, abandoned_too=False)

    def last_step(self, event_type: type[StepTrained | Rollout] = StepTrained) -> int:
        return lookups.last_step(database_of(self._ledger), self._run, event_type)

    def next_slot(self, prefix: str, step: int) -> int:
        return lookups.next_slot(database_of(self._ledger), self._run, prefix, step)

    def require_own(self) -> None:
        """Refuses a run that something else made, unless it has only tasks, rubrics or evaluations so far."""
        about = self.about()
        if about is None:
            return
        database = database_of(self._ledger)
        was_attached = database.log.chain.newest_claim(self._run) > 0
        has_trained = lookups.has_training_rollouts(database, self._run)
        if about["source"] != self._source or (has_trained and not was_attached):
            how = "with a recipe" if self._source == "drive" else "without a recipe"
            raise BadInput(f"Run {self._run!r} exists, and attach() {how} did not make it. Choose another name for it.")

    def require_to_go_on_from(self, step: int) -> None:
        self.require_own()
        database = database_of(self._ledger)
        if step == 0 and (saved := loadable_checkpoints(database, self._run)):
            raise BadInput(
                f"Run {self._run!r} has a checkpoint of step {saved[-1].step}, and this training starts from step 0. "
                f"Call train(resume_from_checkpoint={location(database, saved[-1])!r}), or {_ANOTHER_NAME}."
            )
        finished = self.last_step()
        if step > finished and lookups.was_ever_finished(database, self._run, step):
            raise BadInput(
                f"Run {self._run!r} has since gone back, and is at step {finished}: the checkpoint of step {step} is "
                f"from a branch that it abandoned. Resume from one of step {finished} or earlier, or {_ANOTHER_NAME}."
            )
