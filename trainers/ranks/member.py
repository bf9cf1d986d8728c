"""What each rank holds, and the orders that all of them carry out together."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ...ledger.batch import BatchAddress
from ...ledger.rules.losses import BatchSize
from ...ledger.shares import read_share
from ...schemas.calls import Episode, RolloutRequest
from ...schemas.errors import RubricdbError
from ...schemas.settings import TrainSettings
from ..config import Config
from ..learning.learner import Learner, Update
from ..learning.model import chat_of
from ..learning.packing import MicroBatch
from ..rollouts.agent import Agent
from ..rollouts.engine import InBatches, SeparateEngine
from ..rollouts.engines import agent_of, start_vllm
from ..rollouts.transformers_engine import TransformersEngine
from .group import Group


class Member:
    learner: Learner

    def __init__(self, group: Group, on_progress: Callable[[str], None] = lambda text: None) -> None:
        self._group, self._on_progress = group, on_progress
        self._agent: Agent | None = None
        self._vllm: SeparateEngine | None = None

    def obey(self, order: str, arguments: Sequence[Any]) -> list[Any]:
        """On rank 0, returns every rank's answer."""
        answer = None
        with self._group.together():
            answer = getattr(self, order)(*arguments)
        return self._group.hand_in(answer)

    def follow(self) -> None:
        """The life of a rank other than 0. What stops an order is rank 0's to report."""
        try:
            while order := self._group.hand_out():
                with suppress(RubricdbError):
                    self.obey(*order)
        finally:
            self.close()
        self._group.leave()

    def close(self) -> None:
        if self._vllm:
            self._vllm.close()

    def start(self, config: Config, module_paths: Sequence[str]) -> None:
        sys.path += [path for path in module_paths if path not in sys.path]
        self._config = config
        self.learner = Learner(config.settings, config.folder, self._group)

    def load(self, folder: Path) -> None:
        self.learner.load(folder)

    def save(self, folder: Path) -> None:
        self.learner.save(folder)

    def export(self, folder: Path, with_tokenizer: bool) -> None:
        self.learner.export(folder, with_tokenizer=with_tokenizer)

    def weights_sha256(self) -> str:
        return self.learner.weights_sha256()

    def get_ready_to_play(self, exported: Path | None) -> None:
        """With vLLM, `exported` holds the weights as they are now."""
        config, learner = self._config, self.learner
        if exported is None:
            engine = InBatches(TransformersEngine(learner.whole_model(), learner.device))
        else:
            torch.cuda.empty_cache()
            engine = self._vllm = self._vllm or start_vllm(config, learner.device, leads=self._group.rank == 0)
            engine.load(exported)
        chat = self._agent.chat if self._agent else chat_of(learner.tokenizer, learner.model, config.settings.model)
        self._agent = agent_of(config, engine, chat, self._on_progress)

    def roll_out(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        assert self._agent is not None
        return self._agent(requests)

    def update(
        self,
        ledger: Path,
        address: BatchAddress,
        whole: BatchSize,
        micro_batches: Sequence[MicroBatch],
        today: TrainSettings,
        threads: int | None,
    ) -> Update:
        if threads:
            torch.set_num_threads(threads)
        ids = {id_ for micro_batch in micro_batches for equal in micro_batch for id_ in equal}
        with self._group.together():
            if self._vllm:
                self._vllm.rest()
            share = read_share(ledger, address, ids, whole)
            self.learner.require_vocabulary(share)
        return self.learner.update(share, micro_batches, today)
