"""A run's checkpoint folders. An old one goes only once the ledger holds a newer one that is whole."""

import json
import shutil
import uuid
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

from ..ledger.driver import Driver
from ..ledger.log.disk import make_folder


def _folder_name(run: str) -> str:
    readable = "".join(letter if letter.isascii() and letter.isalnum() else "-" for letter in run)[:40]
    return f"{readable}-{sha256(run.encode()).hexdigest()[:8]}"


def save_checkpoint(driver: Driver, ledger: Path, run: str, save: Callable[[Path], None], weights_sha256: str) -> None:
    home = ledger / "checkpoints" / _folder_name(run)
    # A name of its own each time, so that no branch and no rival process writes over a recorded one.
    folder = home / f"step-{driver.step:06d}-{uuid.uuid4().hex[:8]}"
    about = {"run": run, "step": driver.step, "head": driver.head, "weights_sha256": weights_sha256}
    older = list(home.glob("step-*"))
    make_folder(folder)
    save(folder)
    (folder / "rubricdb.json").write_text(json.dumps(about, indent=2) + "\n", "utf-8")
    driver.checkpoint(folder, weights_sha256)
    kept = {Path(path).name for path in driver.checkpoints()[-driver.settings.train.keep_checkpoints :]}
    for stale in (path for path in older if path.name not in kept):
        shutil.rmtree(stale, ignore_errors=True)
