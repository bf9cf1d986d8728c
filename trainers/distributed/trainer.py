"""All the ranks as one trainer, seen from rank 0."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...importers.tasks.task_file import read_task_files
from ...ledger import Ledger
from ...ledger.orchestrator.batch import Batch
from ...schemas.calls import RolloutRequest, ScoreRequest
from ...schemas.errors import BadInput, RubricdbError
from ...schemas.settings import TrainSettings
from ...schemas.values import Role
from ..config import Config
from ..placement import Placement, placement_from_launcher
from ..preemption import Preemption
from ..preflight import refuse_tools
from ..rollouts.agent import Ended
from ..rollouts.vllm_servers import VllmServers
from ..rollouts.vllm_transfer import warn_of_files
from ..weight_sync import WeightSync
from . import sigterm
from .launcher import LocalLauncher, is_a_collectives_timeout, ranks_timed_out

if TYPE_CHECKING:
    from ..learning.learner import Learner
    from ..learning.process_group import ProcessGroup
    from ..learning.update import Update
    from .rank import Rank

_TO_SEE_A_DEATH_S = 2.0
# How long the ranks play before they report what has ended. Several wait for one another each time.
_SLICE_ALONE_S = 0.05
_SLICE_TOGETHER_S = 2.0


def serve(placement: Placement) -> None:
    """The main loop of a rank other than 0."""
    sigterm.defer()
    from ..learning.process_group import ProcessGroup
    from .rank import Rank

    try:
        Rank(ProcessGroup(placement)).serve()
    except RuntimeError:
        if placement.store_file:  # If it is rank 0 that has gone, this process is about to end, with no traceback.
            time.sleep(_TO_SEE_A_DEATH_S / 2)
        raise


class DistributedTrainer:
    """Calls methods of `Rank` on all ranks together. Nothing is started or imported before the first call."""

    def __init__(self, config: Config, ledger: Ledger, on_progress: Callable[[str], None]) -> None:
        self._config = config
        self._location = ledger.location
        self._on_progress = on_progress
        self._size = config.settings.train.ranks
        self._external = placement_from_launcher()  # Under torchrun or deepspeed.
        self._launcher: LocalLauncher | None = None
        self._joined: tuple[ProcessGroup, Rank] | None = None
        self._is_in_sync = True  # False once the ranks may be waiting in different places.
        self._engine_role: Role | None = None  # Whose weights the engine has.
        self._is_checked = False
        self._sends_files = True
        self._has_relayed_sigterm = False
        self.weight_sync_for = partial(WeightSync, config, ledger)
        self._weight_sync = self.weight_sync_for("train")
        self._device = threading.Lock()
        self._next_on_the_device = threading.Lock()  # So that a thread which has just had its turn does not get two.
        self.preemption = Preemption()

    @property
    def learner(self) -> "Learner":
        """Rank 0's, for the policy."""
        return self._join()[1].learner

    @contextmanager
    def on_the_device(self) -> Iterator[None]:
        """Keeps other threads from the model for the length of the block. Every call to the ranks does so too."""
        with ExitStack() as turn:
            with self._next_on_the_device:
                turn.enter_context(self._device)
            yield

    def start(self, seed: int) -> None:
        """Loads the model on every rank. `seed` draws a new adapter's first weights."""
        self._on_progress("loading the model")
        settings = self._config.settings.model_copy(update={"seed": seed})
        self._call("start", replace(self._config, settings=settings), sys.path)

    def load(self, folder: Path) -> None:
        self._call("load", folder)

    def save(self, folder: Path) -> None:
        self._call("save", folder)

    def on_each_host(self, work: Callable[[], None]) -> None:
        """Does `work` here, and then once on each other host. If they share a disk, those find it done."""
        work()
        if self._external and self._external.local_size < self._external.size:
            self._call("on_other_hosts", work)

    def export(self, folder: Path) -> None:
        self._call("export", folder)

    def weights_sha256(self) -> str:
        return self._call("weights_sha256")[0]

    def prepare_engine(self, role: Role = "policy") -> None:
        """Gives the rollout engine this role's weights, unless it has them since the last update.

        The first call also checks that the model can use the run's tools, and that vLLM takes what it is sent.
        """
        if self._engine_role == role:
            return
        if not self._is_checked:
            self._check_tools()
        if self._config.settings.rollout.engine != "vllm":
            self._call("prepare_engine", None, role)
        elif self._is_checked:
            self._send_weights(role)
        else:
            from ..rollouts.vllm_weights import send_and_check

            why_files = self._call("start_vllm")[0]
            warn_of_files(self._config.settings, why_files)
            self._sends_files = why_files is not None
            send_and_check(partial(self._send_weights, role), partial(self._call, "probe_engine"))
        self._engine_role = role
        self._is_checked = True

    def serve(self, role: Role = "policy") -> str:
        """As `prepare_engine`, and returns the name by which the servers know those weights."""
        self.prepare_engine(role)
        return self.servers().weights_name

    def servers(self) -> VllmServers:
        """Rank 0's client of `rollout.base_url`, once the servers have been seen to take weights."""
        if not self._is_checked:
            self.prepare_engine()
        return self._join()[1].servers

    def export_for_vllm(self, folder: Path) -> None:
        self._call("export_for_vllm", folder, "policy", False)

    def _check_tools(self) -> None:
        problem = self._call("tool_problem")[0]
        if problem and self._config.settings.tasks:
            refuse_tools(self._config, read_task_files(self._config.settings.tasks, self._config.folder), problem)

    def _send_weights(self, role: Role, scrambled: bool = False) -> None:
        self._on_progress("sending the weights to vLLM")
        if not self._sends_files:
            self._call("transfer_to_vllm", role, scrambled)
            return
        with self._weight_sync.next_folder() as folder:
            self._call("export_for_vllm", folder, role, scrambled)
            self._call("prepare_engine", folder, role)

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[list[float]]]:
        """Log-probabilities of given texts. Every rank makes the same passes, which under ZeRO 3 are collectives."""
        return self._call("score", requests)[0]

    def roll_out(self, requests: Sequence[RolloutRequest]) -> Iterator[Ended]:
        """Yields each request with its episode, soon after it ends."""
        for _, own in groupby(requests, lambda request: request.role):
            yield from self._roll_out_role(list(own))

    def _roll_out_role(self, requests: Sequence[RolloutRequest]) -> Iterator[Ended]:
        """Spreads one role's requests over the ranks. A group stays on one where it can, to share its prompt."""
        self.prepare_engine("policy" if requests[0].role == "writer" else requests[0].role)
        groups = [list(group) for _, group in groupby(requests, lambda request: request.group_seed)]
        parts = groups if len(groups) >= self._size else [[request] for request in requests]
        shards = [[request for part in parts[rank :: self._size] for request in part] for rank in range(self._size)]
        unplayed = {request.id: request for request in requests}
        try:
            self._call_each("begin_rollouts", [(shard,) for shard in shards])
            while unplayed:
                for ended in self._call("play_for", _SLICE_ALONE_S if self._size == 1 else _SLICE_TOGETHER_S):
                    yield from ((unplayed.pop(id_), episode) for id_, episode in ended)
        finally:
            if self._is_in_sync:  # Otherwise each rank ends its own as it closes.
                self._call("end_rollouts")

    def update(self, batch: Batch, current: TrainSettings, threads: int | None = None) -> "Update":
        """Makes a step's updates. Each rank is sent the ids of its rollouts, and reads them from the ledger."""
        from ..learning.packing import pack

        bare = next((sample.rollout.id for sample in batch if sample.rollout.array("token_ids") is None), None)
        if bare:
            raise BadInput(
                f"Step {batch.step} cannot be trained on: its rollout {bare} has no token ids, as after a redaction. "
                "Go on from a later checkpoint, or stop before this step."
            )
        self._engine_role = None
        shares_prompts = self._size == 1 and self._call("shares_prompts")[0]
        shards = pack(batch, current, self._size, shares_prompts=shares_prompts)
        arguments = [(self._location, batch.address, batch.size, shard, current, threads) for shard in shards]
        return self._call_each("update", arguments)[0]

    def close(self) -> None:
        """Tells the other ranks to exit. Under `torchrun` they are waiting even if they were never needed."""
        is_orderly = self._is_in_sync and bool(self._joined or self._external)
        try:
            if is_orderly and not (self._launcher and self._launcher.lost_rank()):
                group, _ = self._join()
                group.scatter([None] * self._size)
                group.leave()
        finally:
            if self._joined:
                self._joined[1].close()
            if self._launcher:
                self._launcher.end(were_told_to_exit=is_orderly and not self._launcher.lost_rank())
            self._weight_sync.clear()

    def _join(self) -> "tuple[ProcessGroup, Rank]":
        if self._joined is None:
            if self._size > 1 and self._external is None:
                self._launcher = LocalLauncher(self._size)
                self._launcher.is_awaited = True
            from ..learning.process_group import ProcessGroup
            from .rank import Rank

            group = ProcessGroup(self._launcher.placement if self._launcher else self._external)
            self._joined = group, Rank(group, self._on_progress)
        return self._joined

    def _call(self, method: str, *arguments: Any) -> list[Any]:
        return self._call_each(method, [arguments] * self._size)

    def _call_each(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Returns each rank's result. The first SIGTERM that another rank reports is raised in this process."""
        with self.preemption.held_back(), self.on_the_device(), self._awaiting_the_others():
            group, rank = self._join()
            answers = rank.execute(*group.scatter([(method, own) for own in arguments]))
        if not self._has_relayed_sigterm and any(was_signalled for _, was_signalled in answers):
            self._has_relayed_sigterm = True
            signal.raise_signal(signal.SIGTERM)
        return [result for result, _ in answers]

    @contextmanager
    def _awaiting_the_others(self) -> Iterator[None]:
        self._is_in_sync = False
        if self._launcher:
            self._launcher.is_awaited = True
        try:
            yield
            self._is_in_sync = True
        except RubricdbError:
            self._is_in_sync = self._joined is not None
            raise
        except (RuntimeError, KeyboardInterrupt) as error:
            patience_s = _TO_SEE_A_DEATH_S if isinstance(error, RuntimeError) else 0
            lost = self._launcher.lost_rank(patience_s) if self._launcher else None
            if lost:
                raise lost from error
            if is_a_collectives_timeout(error):
                raise ranks_timed_out(self._config.settings.train.timeout_s) from error
            raise
        finally:
            if self._launcher:
                self._launcher.is_awaited = False
