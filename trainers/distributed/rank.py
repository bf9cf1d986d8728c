"""What each rank holds, and the methods that all of them run together."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ...ledger.log.base import Log
from ...ledger.log.locations import open_log
from ...ledger.orchestrator.batch import BatchAddress, read_batch
from ...ledger.orchestrator.user_code import import_own_parts
from ...ledger.rules.kinds import BatchSize
from ...ledger.rules.parts import ALLOWED
from ...schemas.calls import Episode, RolloutRequest, ScoreRequest
from ...schemas.errors import DamagedLedger, RubricdbError
from ...schemas.parts import OwnPart
from ...schemas.settings import TrainSettings
from ...schemas.values import Role
from ..config import Config
from ..learning.learner import Learner
from ..learning.packing import MicroBatch, SplitMicroBatch, rollout_ids
from ..learning.process_group import ProcessGroup
from ..learning.update import Update
from ..rollouts.agent import Agent, Scheduler
from ..rollouts.engine import BatchedEngine, SeparateEngine
from ..rollouts.engines import agent_of, start_vllm
from ..rollouts.tool_check import tool_problem
from ..rollouts.transformers_engine import TransformersEngine
from ..rollouts.vllm_servers import VllmServers
from ..rollouts.vllm_weights import Probes, prepare_for_vllm, probe, weight_stream
from . import sigterm

_GENERATOR = "generator"  # Its folder within a checkpoint.
_DIGEST = "weights-sha256.txt"


class Rank:
    """One process's learners and rollout engine. `DistributedTrainer` calls its methods by name."""

    def __init__(self, group: ProcessGroup, on_progress: Callable[[str], None] = lambda text: None) -> None:
        self._group = group
        self._on_progress = on_progress
        self._learners: dict[Role, Learner] = {}
        self._agent: Agent | None = None
        self._scheduler: Scheduler | None = None
        self._vllm: SeparateEngine | None = None
        self._log: Log | None = None

    def execute(self, method: str, arguments: Sequence[Any]) -> list[tuple[Any, bool]]:
        """Runs one method. On rank 0, returns every rank's result, and whether that rank has had a SIGTERM."""
        answer = None
        with self._group.failing_together():
            answer = getattr(self, method)(*arguments)
        return self._group.gather((answer, sigterm.was_received()))

    def serve(self) -> None:
        """Runs what rank 0 sends, until it sends None. An error of ours is rank 0's to report."""
        try:
            for call in iter(self._group.scatter, None):
                with suppress(RubricdbError):
                    self.execute(*call)
        finally:
            self.close()
        self._group.leave()

    @property
    def learner(self) -> Learner:
        return self._learner("policy")

    def close(self) -> None:
        self.end_rollouts()
        if self._vllm:
            self._vllm.close()
        if self._log:
            self._log.close()

    def start(self, config: Config, module_paths: Sequence[str]) -> None:
        sys.path += [path for path in module_paths if path not in sys.path]
        self._config = config
        self._learner("policy")

    def _learner(self, role: Role) -> Learner:
        """The role's learner. The Generator has weights of its own, which start as the policy's did."""
        owner: Role = "generator" if role == "generator" else "policy"
        if owner not in self._learners:
            self._learners[owner] = Learner(self._config.settings, self._config.folder, self._group)
        return self._learners[owner]

    def load(self, folder: Path) -> None:
        self.learner.load(folder)
        own = folder / _GENERATOR
        if own.is_dir():
            generator = self._learner("generator")
            generator.load(own)
            if generator.weights_sha256() != (own / _DIGEST).read_text("ascii") and self._group.rank == 0:
                raise DamagedLedger(f"The checkpoint {own} does not hold the weights that were saved in it.")

    def save(self, folder: Path) -> None:
        self.learner.save(folder)
        generator = self._learners.get("generator")
        if generator:
            generator.save(folder / _GENERATOR)
            digest = generator.weights_sha256()
            if self._group.rank == 0:
                (folder / _GENERATOR / _DIGEST).write_text(digest, "ascii")

    def on_other_hosts(self, work: Callable[[], None]) -> None:
        if self._group.rank != 0 and self._group.placement.local_rank == 0:
            work()

    def export(self, folder: Path) -> None:
        self.learner.export(folder)

    def start_vllm(self) -> str | None:
        """Starts the engine, or reaches the servers. Returns why weights have to go as files, if they do."""
        torch.cuda.empty_cache()
        self._vllm = self._vllm or start_vllm(self._config, self._group.device, is_rank_0=self._group.rank == 0)
        return self._vllm.why_files

    def transfer_to_vllm(self, role: Role, scrambled: bool) -> None:
        """Sends vLLM a role's whole model, a few tensors at a time, and makes the agent that rolls out with it."""
        assert self._vllm is not None
        learner = self._learner(role)
        parameters = learner.saved_weights(initial=role == "initial")
        torch.cuda.empty_cache()
        weights = weight_stream(learner.model, parameters, learner.device, scrambled)
        try:
            self._vllm.receive(weights)
        finally:
            weights.drain()
        self._agent = agent_of(self._config, self._vllm, learner.chat, self._on_progress)

    def export_for_vllm(self, folder: Path, role: Role, scrambled: bool) -> None:
        learner = self._learner(role)
        learner.export(folder, with_tokenizer=False, initial=role == "initial")
        if self._group.rank == 0:
            prepare_for_vllm(folder, learner.model, scrambled)

    @property
    def servers(self) -> VllmServers:
        assert isinstance(self._vllm, VllmServers)
        return self._vllm

    def tool_problem(self) -> str | None:
        return tool_problem(self.learner.chat)

    def probe_engine(self) -> Probes:
        assert self._vllm is not None
        return probe(self._vllm, self.learner.chat)

    def shares_prompts(self) -> bool:
        return self.learner.shares_prompts()

    def weights_sha256(self) -> str:
        return self.learner.weights_sha256()

    def prepare_engine(self, exported: Path | None, role: Role) -> None:
        """Makes the agent that rolls out for a role. With vLLM, `exported` holds the role's current weights."""
        learner = self._learner(role)
        if exported is None:
            model = learner.initial_model if role == "initial" else learner.whole_model()
            engine = BatchedEngine(TransformersEngine(model, learner.device))
        else:
            assert self._vllm is not None
            torch.cuda.empty_cache()
            engine = self._vllm
            engine.load(exported)
        self._agent = agent_of(self._config, engine, learner.chat, self._on_progress)

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[list[float]]]:
        return [self.learner.score(request) for request in requests]

    def begin_rollouts(self, requests: Sequence[RolloutRequest]) -> None:
        assert self._agent is not None
        self._scheduler = Scheduler(self._agent, requests) if requests else None

    def play_for(self, seconds: float) -> list[tuple[str, Episode]]:
        """The rollouts that have ended since the last call, by their ids."""
        ended = self._scheduler.play_for(seconds) if self._scheduler else []
        return [(request.id, episode) for request, episode in ended]

    def end_rollouts(self) -> None:
        scheduler, self._scheduler = self._scheduler, None
        if scheduler:
            scheduler.close()

    def update(
        self,
        ledger: str,
        address: BatchAddress,
        whole: BatchSize,
        micro_batches: Sequence[MicroBatch | SplitMicroBatch],
        current: TrainSettings,
        threads: int | None,
    ) -> Update:
        if threads:
            torch.set_num_threads(threads)
        ids = {id_ for micro_batch in micro_batches for id_ in rollout_ids(micro_batch)}
        learner = self._learner(address.role)
        with self._group.failing_together():
            if self._vllm:
                self._vllm.sleep()
            loss = address.settings.loss
            # Rank 0 has packed the batch, which it refuses to do for a loss that only the ledger names.
            if isinstance(loss, OwnPart) and loss.source not in ALLOWED:
                import_own_parts(address.settings, self._config.folder, only=[loss.source])
            self._log = self._log or open_log(ledger, may_be_new=False)
            shard = read_batch(self._log, address, ids, whole)
            learner.require_vocabulary(shard)
        return learner.update(shard, micro_batches, current)
