"""Saves a run's checkpoints. An old one is deleted only once the ledger has recorded a newer one that is whole."""

import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from operator import call
from pathlib import Path
from typing import Any

from ..ledger.ledger import Ledger, database_of
from ..ledger.log.bucket.address import BucketAddress, is_bucket
from ..ledger.log.disk import make_folder, naming
from ..ledger.log.kafka.address import is_kafka
from ..ledger.log.locations import open_tree, scheme_of
from ..ledger.orchestrator.driver import Driver
from ..schemas.errors import BadInput, RubricdbError, describe
from .config import Config

logger = logging.getLogger("rubricdb")

Work = Callable[[], None]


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


def given_home(config: Config, ledger: Ledger) -> str | None:
    """The run's place in `train.checkpoint_dir`, where other ledgers may have runs of the same name."""
    given = config.settings.train.checkpoint_dir
    if given is None:
        return None
    own = folder_name(config.run, ledger.location)
    if is_bucket(given):
        return f"{BucketAddress.parse(given)}/{own}"
    if scheme_of(given):
        raise BadInput(
            f"train.checkpoint_dir is a folder, or a bucket at s3://, gs:// or az://, and not at {scheme_of(given)}://."
        )
    home = config.path(given).absolute() / own
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise BadInput(f"train.checkpoint_dir: {nearest} is not a folder that checkpoints can be written to.")
    return str(home)


def _names_in(home: str) -> list[str]:
    names = open_tree(home).children() if is_bucket(home) else [path.name for path in Path(home).glob("*")]
    return [name for name in names if name.startswith("step-")]


def _require_writable(address: str) -> None:
    open_tree(address).require_writable()


def _upload(folder: Path, address: str) -> None:
    open_tree(address).upload(folder)


def _download(address: str, folder: Path) -> None:
    open_tree(address).download(folder)


def _delete(*places: str) -> None:
    for place in places:
        if not is_bucket(place):
            shutil.rmtree(place, ignore_errors=True)
            continue
        try:
            open_tree(place).delete()
        except RubricdbError as error:
            logger.warning("The old checkpoint %s could not be deleted. %s", place, error)


class Checkpoints:
    """A run's checkpoints, in a folder or a bucket. One for a bucket passes through a folder on each host.

    They go with the ledger, unless a `home` is given. `on_each_host` does some work on each host that has ranks.
    """

    def __init__(
        self,
        ledger: Ledger,
        driver: Driver,
        run: str,
        home: str | None = None,
        on_each_host: Callable[[Work], None] = call,
    ) -> None:
        self._run = run
        self._ledger = ledger
        self._driver = driver
        self._on_each_host = on_each_host
        self._given_home = home
        self._downloaded: dict[str, Path] = {}

    @property
    def _home(self) -> str:
        """The folder or address of the run's checkpoints. It is not cached: the first commit names a topic's mirror."""
        return self._given_home or f"{database_of(self._ledger).log.home}/checkpoints/{folder_name(self._run)}"

    @property
    def _staging(self) -> Path:
        """The local folder that checkpoints pass through, to and from a bucket."""
        return self._ledger.folder / ".checkpoints" / folder_name(self._run)

    def check_the_place(self) -> None:
        """Raises if a bucket cannot be written to, and warns if the checkpoints will not go with the ledger."""
        home = self._home
        if is_bucket(home):
            self._on_each_host(partial(_require_writable, home))
        if not self._given_home and is_kafka(self._ledger.location):
            logger.warning(
                "A topic holds no checkpoints, so this run's stay on this host, under %s. To resume on another host, "
                "set train.checkpoint_dir to a bucket or a shared disk.",
                self._ledger.folder.parent,
            )

    def on_disk(self, place: str) -> Path:
        """A recorded checkpoint's folder. One in a bucket is downloaded, and kept until `forget_download`."""
        if not is_bucket(place):
            return Path(place)
        if place not in self._downloaded:
            folder = self._staging / Path(place).name
            self._on_each_host(partial(_download, place, folder))
            self._downloaded[place] = folder
        return self._downloaded[place]

    def forget_download(self) -> None:
        if self._downloaded:
            self._on_each_host(partial(_delete, *map(str, self._downloaded.values())))
            self._downloaded.clear()

    def save(self, write: Callable[[Path], None], weights_sha256: str) -> None:
        """Saves the last finished step's checkpoint with `write`, records it, and deletes those that are not kept."""
        driver = self._driver
        head = driver.head
        home = self._home
        # A name of its own each time, so that no branch and no rival process writes over a recorded one.
        name = f"step-{driver.step:06d}-{uuid.uuid4().hex[:8]}"
        folder = (self._staging if is_bucket(home) else Path(home)) / name
        older = _names_in(home)
        left_in_staging = [str(path) for path in self._staging.glob("step-*")]
        with _removed_on_failure(folder):
            write(folder)
            write_metadata(folder, run=self._run, step=driver.step, head=head, weights_sha256=weights_sha256)
            if is_bucket(home):
                self._on_each_host(partial(_upload, folder, f"{home}/{name}"))
        driver.checkpoint(f"{home}/{name}", weights_sha256)
        if is_bucket(home):
            self._on_each_host(partial(_delete, str(folder), *left_in_staging))
        kept = self._kept()
        _delete(*(f"{home}/{stale}" for stale in older if stale not in kept))

    def _kept(self) -> set[str]:
        """The names of the newest, and of those of a branch that was left: they are all there is of what it learnt."""
        current = [Path(place).name for place in self._driver.checkpoints()]
        recorded = {Path(place).name for place in self._driver.checkpoints(abandoned_too=True)}
        return recorded - set(current[: -self._driver.settings.train.keep_checkpoints])
