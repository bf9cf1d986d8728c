"""All the ranks as one trainer, seen from rank 0."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...importers.tasks.task_file import read_task_files
from ...ledger import Ledger
from ...ledger.orchestrator.batch import Batch
from ...schemas.calls import Episode, RolloutRequest, ScoreRequest
from ...schemas.errors import BadInput, RubricdbError
from ...schemas.settings import TrainSettings
from ...schemas.values import Role
from ..config import Config
from ..learning.packing import pack
from ..placement import Placement, placement_from_launcher
from ..preflight import refuse_tools
from ..weight_sync import WeightSync
from .launcher import LocalLauncher

if TYPE_CHECKING:
    from ..learning.learner import Update
    from ..learning.process_group import ProcessGroup
    from .rank import Rank

_TO_SEE_A_DEATH_S = 2.0


def serve(placement: Placement) -> None:
    from ..learning.process_group import ProcessGroup
    from .rank import Rank

    try:
        Rank(ProcessGroup(placement)).serve()
    except RuntimeError:
        if placement.store_file:  # If it is rank 0 that has gone, this process is about to end, with no traceback.
            time.sleep(_TO_SEE_A_DEATH_S / 2)
        raise


class DistributedTrainer:
    """Nothing is started or imported before the first method."""

    def __init__(self, config: Config, ledger: Ledger, on_progress: Callable[[str], None]) -> None:
        self._config, self._ledger, self._on_progress = config, ledger.location, on_progress
        self._size = config.settings.train.ranks
        self._launched = placement_from_launcher()
        self._launcher: LocalLauncher | None = None
        self._joined: tuple[ProcessGroup, Rank] | None = None
        self._is_in_step = True  # False once the ranks may be waiting in different places.
        self._playing: Role | None = None  # Whose weights the engine has.
        self._is_checked = False
        self._weight_sync = WeightSync(config, ledger)

    def start(self, seed: int) -> None:
        """`seed` draws a new adapter's first weights."""
        self._on_progress("loading the model")
        settings = self._config.settings.model_copy(update={"seed": seed})
        self._call("start", replace(self._config, settings=settings), sys.path)

    def load(self, folder: Path) -> None:
        self._call("load", folder)

    def save(self, folder: Path) -> None:
        self._call("save", folder)

    def export(self, folder: Path) -> None:
        self._call("export", folder)

    def weights_sha256(self) -> str:
        return self._call("weights_sha256")[0]

    def prepare_engine(self, role: Role = "policy") -> None:
        """The engine gets the weights once after a start or an update, and whenever another role is to play.

        The first call also checks that the model can use the run's tools, and that vLLM takes what it is sent.
        """
        if self._playing == role:
            return
        if not self._is_checked:
            self._check_tools()
        if self._config.settings.rollout.engine != "vllm":
            self._call("prepare_engine", None, role)
        elif self._is_checked:
            self._send_weights(role)
        else:
            from ..rollouts.vllm_weights import send_and_check

            send_and_check(partial(self._send_weights, role), partial(self._call, "probe_engine"))
        self._playing = role
        self._is_checked = True

    def _check_tools(self) -> None:
        problem = self._call("tool_problem")[0]
        if problem and self._config.settings.tasks:
            refuse_tools(self._config, read_task_files(self._config.settings.tasks, self._config.folder), problem)

    def _send_weights(self, role: Role, scrambled: bool = False) -> None:
        self._on_progress("sending the weights to vLLM")
        with self._weight_sync.next_folder() as folder:
            self._call("export_for_vllm", folder, role, scrambled)
            self._call("prepare_engine", folder, role)

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[list[float]]]:
        """Every rank makes the same passes, which under ZeRO 3 are collectives."""
        return self._call("score", requests)[0]

    def roll_out(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        by_role = (list(own) for _, own in groupby(requests, lambda request: request.role))
        return [episode for own in by_role for episode in self._play(own)]

    def _play(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        """A group stays on one rank where it can, since its rollouts share their prompt."""
        self.prepare_engine("policy" if requests[0].role == "writer" else requests[0].role)
        groups = [list(group) for _, group in groupby(requests, lambda request: request.group_seed)]
        parts = groups if len(groups) >= self._size else [[request] for request in requests]
        shares = [[request for part in parts[rank :: self._size] for request in part] for rank in range(self._size)]
        answers = self._call_each("roll_out", [(share,) for share in shares])
        episodes = {
            request.id: episode
            for share, answer in zip(shares, answers, strict=True)
            for request, episode in zip(share, answer, strict=True)
        }
        return [episodes[request.id] for request in requests]

    def update(self, batch: Batch, today: TrainSettings, threads: int | None = None) -> "Update":
        """The ranks are told which rollouts are theirs, and read them from the ledger."""
        if bare := next((sample.rollout.id for sample in batch if sample.rollout.token_ids is None), None):
            raise BadInput(
                f"Step {batch.step} cannot be trained on: its rollout {bare} has no token ids, as after a redaction. "
                "Go on from a later checkpoint, or stop before this step."
            )
        self._playing = None
        shares = pack(batch, today, self._size)
        orders = [(self._ledger, batch.address, batch.size, share, today, threads) for share in shares]
        return self._call_each("update", orders)[0]

    def close(self) -> None:
        """A launcher's ranks are waiting even if they were never needed."""
        is_orderly = self._is_in_step and bool(self._joined or self._launched)
        try:
            if is_orderly and not (self._launcher and self._launcher.loss()):
                group, _ = self._join()
                group.scatter([None] * self._size)
                group.leave()
        finally:
            if self._joined:
                self._joined[1].close()
            if self._launcher:
                self._launcher.end(were_dismissed=is_orderly and not self._launcher.loss())
            self._weight_sync.clear()

    def _join(self) -> "tuple[ProcessGroup, Rank]":
        if self._joined is None:
            if self._size > 1 and self._launched is None:
                self._launcher = LocalLauncher(self._size)
                self._launcher.are_awaited = True
            from ..learning.process_group import ProcessGroup
            from .rank import Rank

            group = ProcessGroup(self._launcher.placement if self._launcher else self._launched)
            self._joined = group, Rank(group, self._on_progress)
        return self._joined

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        return self._call_each(method, [arguments] * self._size)

    def _call_each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        with self._awaiting_the_others():
            group, rank = self._join()
            return rank.execute(*group.scatter([(method, own) for own in arguments]))

    @contextmanager
    def _awaiting_the_others(self) -> Iterator[None]:
        self._is_in_step = False
        if self._launcher:
            self._launcher.are_awaited = True
        try:
            yield
            self._is_in_step = True
        except RubricdbError:
            self._is_in_step = self._joined is not None
            raise
        except (RuntimeError, KeyboardInterrupt) as error:
            patience_s = _TO_SEE_A_DEATH_S if isinstance(error, RuntimeError) else 0
            if self._launcher and (loss := self._launcher.loss(patience_s)):
                raise loss from error
            raise
        finally:
            if self._launcher:
                self._launcher.are_awaited = False
