"""Sampling in the background, with the weights that each step was selected for, while the trainer moves on."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from ..ledger.orchestrator.plan import WeightVersions
from ..schemas.calls import RolloutRequest
from .config import Config
from .distributed.trainer import DistributedTrainer
from .rollouts.agent import Agent, Ended
from .server_versions import ServedAdapters, ServedWholeModel
from .weight_copies import WeightCopies


class VersionedEngine(WeightVersions, Protocol):
    """A rollout engine that keeps versions of the weights. Only `agent` is called from other threads."""

    def agent(self, version: int) -> Agent: ...

    def save(self, folder: Path, versions: Collection[int]) -> None:
        """Adds these older versions to a checkpoint, since its open steps have rollouts to sample with them."""
        ...

    def load(self, folder: Path) -> None:
        """Takes back the versions that `save` added to a checkpoint, if any."""
        ...

    def close(self) -> None: ...


class BackgroundSampler:
    """The policy of a run whose engine keeps versions. Several threads may roll out at once."""

    def __init__(self, engine: VersionedEngine) -> None:
        self.engine = engine
        self._stop = threading.Event()
        self._playing = 0
        self._has_changed = threading.Condition()

    def roll_out(self, requests: Sequence[RolloutRequest]) -> Iterator[Ended]:
        """Yields each request with its episode as it ends. All are for one version."""
        with self._has_changed:
            self._playing += 1
        try:
            yield from self.engine.agent(requests[0].policy_version).stream(requests, self._stop)
        finally:
            with self._has_changed:
                self._playing -= 1
                self._has_changed.notify_all()

    def stop(self) -> None:
        """Gives up the rollouts under way."""
        self._stop.set()

    def close(self) -> None:
        """Stops, waits for the rollouts' environments to clean up, and closes the engine."""
        self.stop()
        with self._has_changed:
            self._has_changed.wait_for(lambda: not self._playing)
        self.engine.close()


def background_sampler(config: Config, started: Callable[[], DistributedTrainer]) -> BackgroundSampler | None:
    """The sampler for this config, or None if steps are to be played between updates.

    `started` gives the trainer, and may have to load its model.
    """
    rollout, train = config.settings.rollout, config.settings.train
    if rollout.lag and rollout.engine == "transformers" and train.ranks == 1 and train.zero < 3:
        return BackgroundSampler(WeightCopies(config, started))
    if rollout.lag and rollout.base_url:
        has_adapter = config.settings.model and config.settings.model.lora_rank
        return BackgroundSampler(ServedAdapters(config, started) if has_adapter else ServedWholeModel(config, started))
    return None
