"""The judge for vocabulary.toml."""

import sparse

from rubricdb.schemas import Rollout, Rubric, Task


def check(task: Task, rollout: Rollout, rubric: Rubric) -> bool | None:
    """A rollout passes a fault's rubric where it passes that of the merit which the fault lacks."""
    return sparse.check(task, rollout, rubric.model_copy(update={"id": rubric.id.removeprefix("never-")}))
