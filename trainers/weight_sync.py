"""The folders through which vLLM gets the trainer's weights."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..ledger import Ledger
from .checkpoints import folder_name
from .config import Config


class WeightSync:
    """Hands out a folder for each export of the weights, and deletes the older ones."""

    def __init__(self, config: Config, ledger: Ledger, purpose: str) -> None:
        given = config.settings.rollout.weights_dir
        # With a dot, since a folder that holds other files and no commits is not taken for a ledger.
        self._root = config.path(given).absolute() if given else ledger.folder / ".weights"
        self._home = self._root / f"{folder_name(config.run, ledger.location)}-{purpose}"
        self._is_used = False

    def new_folder(self) -> Path:
        """A folder whose name was never used, since vLLM caches by name."""
        self._is_used = True
        folder = self._home / f"weights-{uuid.uuid4().hex[:12]}"
        folder.mkdir(parents=True)
        return folder

    @contextmanager
    def next_folder(self) -> Iterator[Path]:
        """Yields a new folder. Older ones go once the block has loaded this one."""
        older = list(self._home.glob("weights-*"))
        yield self.new_folder()
        for stale in older:
            shutil.rmtree(stale, ignore_errors=True)

    def clear(self) -> None:
        if self._is_used:
            shutil.rmtree(self._home, ignore_errors=True)
            with suppress(OSError):
                if self._root.name == ".weights":
                    self._root.rmdir()
