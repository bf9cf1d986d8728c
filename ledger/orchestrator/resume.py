"""Finds where a driver resumes a run."""

from dataclasses import dataclass

from ...schemas.errors import BadInput
from ...schemas.facts import CheckpointSaved
from ..projections.checkpoints import checkpoints_on_disk, newest_checkpoint
from ..projections.database import Database
from ..projections.lookups import last_step_at_version
from ..reports.runs import list_runs
from .plan import Plan

_MADE_BY = {
    "train": "rubricdb train",
    "simulate": "rubricdb simulate",
    "drive": "Ledger.drive",
    "record": "Run.record",
    "import": "rubricdb import",
}


@dataclass(frozen=True)
class ResumePoint:
    """Where a run goes on. `step` is the last one that ended with the checkpoint's weights."""

    checkpoint: CheckpointSaved | None = None
    step: int = 0
    finished_steps: int = 0


def resume_point(database: Database, plan: Plan) -> ResumePoint:
    runs = list_runs(database, plan.run)
    if not runs:
        if plan.from_step is not None:
            raise BadInput(f"--from-step branches a run, and the ledger has no run {plan.run!r}.")
        return ResumePoint()
    if runs[0]["source"] != plan.source:
        raise BadInput(
            f"Run {plan.run!r} was made by {_MADE_BY[runs[0]['source']]}, so {_MADE_BY[plan.source]} cannot go on with "
            "it. Choose another name for the run."
        )
    if plan.from_step is not None:
        return _chosen_point(database, plan.run, plan.from_step, runs[0]["step"])
    checkpoint = newest_checkpoint(database, plan.run)
    step = last_step_at_version(database, plan.run, checkpoint.policy_version if checkpoint else 0)
    return ResumePoint(checkpoint, step, runs[0]["step"])


def _chosen_point(database: Database, run: str, step: int, finished_steps: int) -> ResumePoint:
    """The point that a user chose. If its checkpoint is older, the trainer repeats the updates in between."""
    if not 0 <= step <= finished_steps:
        raise BadInput(f"--from-step {step}: run {run!r} has the steps 0 to {finished_steps} to go on from.")
    usable = [checkpoint for checkpoint in checkpoints_on_disk(database, run) if checkpoint.step <= step]
    return ResumePoint(usable[-1] if usable else None, step, finished_steps)
