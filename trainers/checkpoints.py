"""Saves a run's checkpoints. An old one is deleted only once the ledger has recorded a newer one that is whole."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..ledger import Ledger
from ..ledger.log.disk import make_folder, naming
from ..ledger.orchestrator.driver import Driver
from ..schemas.errors import BadInput, RubricdbError, describe
from .config import Config


def folder_name(run: str, *more: str) -> str:
    """A name that is safe as a path, and unique to the run and `more`."""
    readable = "".join(letter if letter.isascii() and letter.isalnum() else "-" for letter in run)[:40]
    return f"{readable}-{sha256('/'.join([run, *more]).encode()).hexdigest()[:8]}"


def write_metadata(folder: Path, **metadata: Any) -> None:
    (folder / "rubricdb.json").write_text(json.dumps(metadata, indent=2) + "\n", "utf-8")


@contextmanager
def _removed_on_failure(folder: Path) -> Iterator[None]:
    """Makes the folder, and removes it if the block fails: half a checkpoint would keep a full disk full."""
    try:
        make_folder(folder)
        with naming(folder):
            yield
    except Exception as error:
        free = shutil.disk_usage(next(one for one in folder.parents if one.exists())).free
        shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, RubricdbError | OSError):
            raise
        # This is how torch and safetensors report a full disk.
        raise RubricdbError(
            f"The checkpoint {folder} cannot be saved. Its disk had {free / 1e6:,.0f} MB left. {describe(error)}"
        ) from error


def checkpoints_home(config: Config, ledger: Ledger) -> Path:
    """The folder of a run's checkpoints. In `train.checkpoint_dir`, other ledgers may have runs of the same name."""
    given = config.settings.train.checkpoint_dir
    if given is None:
        return ledger.folder / "checkpoints" / folder_name(config.run)
    home = config.path(given).absolute() / folder_name(config.run, ledger.location)
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise BadInput(f"train.checkpoint_dir: {nearest} is not a folder that checkpoints can be written to.")
    return home


def save_checkpoint(driver: Driver, home: Path, run: str, save: Callable[[Path], None], weights_sha256: str) -> None:
    # A name of its own each time, so that no branch and no rival process writes over a recorded one.
    folder = home / f"step-{driver.step:06d}-{uuid.uuid4().hex[:8]}"
    head = driver.head
    older = list(home.glob("step-*"))
    with _removed_on_failure(folder):
        save(folder)
        write_metadata(folder, run=run, step=driver.step, head=head, weights_sha256=weights_sha256)
    driver.checkpoint(folder, weights_sha256)
    current = [Path(path).name for path in driver.checkpoints()]
    # Those of a branch that was left stay: they are the only copy of what it had learnt.
    kept = {Path(path).name for path in driver.checkpoints(abandoned_too=True)}
    kept -= set(current[: -driver.settings.train.keep_checkpoints])
    for stale in (path for path in older if path.name not in kept):
        shutil.rmtree(stale, ignore_errors=True)
