"""`rubricdb retrain`: the recorded batches make the weights again, with no rollout and no judge."""

import json
import logging
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..ledger.ledger import Ledger, database_of
from ..ledger.log.disk import require_writable_path, sync_tree, temporary_path
from ..ledger.orchestrator.batch import RecordedStep, recorded_steps
from ..ledger.reports.scope import make_scope
from ..ledger.reports.settings import settings_by_step
from ..ledger.rules.parts import Parts
from ..ledger.rules.recipes import resolve_settings
from ..schemas.dotted import differences
from ..schemas.errors import BadInput
from ..schemas.parts import PART_KINDS
from ..schemas.settings import Settings
from .checkpoints import write_metadata
from .config import Config, initial_seed, trained_run, with_launcher_world_size
from .distributed.trainer import DistributedTrainer
from .observer import Observer
from .preflight import require_extras

logger = logging.getLogger("rubricdb")

_SHAPES_THE_WEIGHTS = ("model", "train", "loss", "teacher", "distil")
_MAY_CHANGE = (*_SHAPES_THE_WEIGHTS, "steps")
_DECIDED_THE_BATCHES = {"recipe", *PART_KINDS} - {"loss"}


def repeat_updates(
    trainer: DistributedTrainer,
    steps: Iterable[RecordedStep],
    observer: Observer,
    adjusted: Callable[[Settings], Settings] = lambda settings: settings,
) -> list[dict[str, Any]]:
    """Trains on recorded steps again. Returns, for each that had a checkpoint, whether the weights match it."""
    compared = []
    for step in steps:
        if step.batch.samples and step.batch.address:
            settings = adjusted(step.batch.settings)
            metrics = json.loads(step.metrics)
            batch = replace(step.batch, settings=settings, address=step.batch.address._replace(settings=settings))
            # The number of threads decides the order in which a CPU adds.
            threads = metrics.get("threads") if metrics.get("device") == "cpu" else None
            loss, _ = trainer.update(batch, adjusted(step.trained_under).train, threads)
            observer.tell(f"step {step.number} again  loss {loss:.4g}")
        if step.weights_sha256:
            compared.append({"step": step.number, "matches": trainer.weights_sha256() == step.weights_sha256})
    return compared


def _require_free(target: Path, ledger: Path) -> None:
    require_writable_path(target)
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise BadInput(f"--to: {target} is there already. Name a new or empty folder.")
    if target.resolve().is_relative_to(ledger.resolve() / "commits"):
        raise BadInput(f"--to: {target} is inside the ledger's log.")


def _require_retrainable(recorded: Settings, wanted: Settings) -> None:
    """Refuses an override that would have changed the batches, and warns of one that changes nothing."""
    changed = differences(recorded.model_dump(), wanted.model_dump())
    for name in (name for name in changed if not name.startswith(_MAY_CHANGE)):
        if name.partition(".")[0] in _DECIDED_THE_BATCHES:
            raise BadInput(
                f"--set {name}: retrain takes the batches and their advantages as they were recorded. "
                "It can change model, train, loss, teacher, distil and steps."
            )
        logger.warning("--set %s changes nothing in retraining.", name)


def retrain(
    ledger: Ledger, config: Config, overrides: Sequence[Mapping[str, Any]], target: Path, observer: Observer
) -> dict[str, Any]:
    """Trains a run's weights again into `target`, with each step's recorded settings under `overrides`."""
    reached, recorded = trained_run(ledger, config.run)
    layers = [{name: value for name, value in layer.items() if name != "run"} for layer in overrides]

    def adjusted(settings: Settings) -> Settings:
        wanted = resolve_settings(settings.model_dump(), *layers, where="--set")
        # Not `steps`: it says where to stop, and each step's rate follows the `steps` that was recorded with it.
        return settings.model_copy(update={name: getattr(wanted, name) for name in _SHAPES_THE_WEIGHTS})

    asked = resolve_settings(recorded.model_dump(), *layers, where="--set")
    _require_retrainable(recorded, asked)
    last = min(reached, asked.steps) if any("steps" in layer for layer in layers) else reached
    if not last:
        raise BadInput(f"Run {config.run!r} has finished no step, so there is nothing to train on.")
    _require_free(target, ledger.folder)
    database = database_of(ledger)
    first = next(recorded_steps(database, config.run, 1, 1))
    start = with_launcher_world_size(replace(config, settings=adjusted(first.trained_under)))
    require_extras(start.settings, samples=False)
    for settings in settings_by_step(make_scope(database, config.run, steps=(1, last))).values():
        _ = Parts(adjusted(settings)).loss  # A loss that cannot be used must fail before the model loads.
    unused = differences(adjusted(recorded).model_dump(), config.settings.model_dump())
    names = [name for name in unused if name.startswith(_SHAPES_THE_WEIGHTS)]
    if names:
        logger.warning("The run's recorded %s holds, not the config's. --set changes it.", ", ".join(names))
    staging = temporary_path(target.absolute().parent)
    staging.mkdir(parents=True)  # Now, so that a place which cannot be written to is found before the work.
    try:
        with closing(DistributedTrainer(start, ledger, observer.phase)) as trainer:
            trainer.start(initial_seed(ledger, config))
            compared = repeat_updates(trainer, recorded_steps(database, config.run, 1, last), observer, adjusted)
            result = {"run": config.run, "step": last, "weights_sha256": trainer.weights_sha256()}
            trainer.export(staging)
        write_metadata(staging, **result, retrained=True)
        sync_tree(staging)
        target.mkdir(exist_ok=True)
        for file in staging.iterdir():
            shutil.move(file, target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    matches = all(row["matches"] for row in compared) if compared else None
    return result | {"checkpoint": str(target.absolute()), "matches": matches, "compared": compared}
