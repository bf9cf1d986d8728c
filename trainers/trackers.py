"""TensorBoard and Weights & Biases behind one interface. Each library is imported only when its tracker starts."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from .checkpoints import folder_name

_WAIT_FOR_WANDB_S = 60.0


class TrackedRun(NamedTuple):
    """What a tracker is told of a run."""

    name: str
    id: str  # The same whenever the run is resumed or branched.
    folder: Path  # The ledger's.
    resumed_after: int  # A step. What was reported of later ones has been abandoned.
    settings: dict[str, Any]


class Tracker(Protocol):
    def log(self, step: int, values: Mapping[str, float]) -> None: ...

    def close(self, *, failed: bool) -> None: ...


class TensorBoard:
    def __init__(self, run: TrackedRun) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder = run.folder / "tensorboard" / folder_name(run.name)
        self._writer = SummaryWriter(str(folder), purge_step=run.resumed_after + 1)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self._writer.add_scalar(tag, value, step)
        self._writer.flush()

    def close(self, *, failed: bool) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(self, run: TrackedRun) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "rubricdb"),
            name=os.environ.get("WANDB_NAME", run.name),
            id=os.environ.get("WANDB_RUN_ID", run.id),
            dir=os.environ.get("WANDB_DIR", run.folder),
            resume="allow",
            reinit="create_new",  # An environment may have a run of its own in this process.
            config=run.settings,
            settings=wandb.Settings(
                # What is printed, the command line and the code may all hold a secret.
                console="off",
                x_disable_meta=True,
                x_save_requirements=False,
                disable_git=True,
                save_code=False,
                login_timeout=_WAIT_FOR_WANDB_S,
                finish_timeout=_WAIT_FOR_WANDB_S,
            ),
        )
        # W&B drops what is logged at a step of its own that it has passed, as a branch's steps would be.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, values: Mapping[str, float]) -> None:
        self._run.log({**values, "step": step})

    def close(self, *, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


# By their names in `report_to`, which are also those of their packages and extras.
TRACKERS: dict[str, Callable[[TrackedRun], Tracker]] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}
