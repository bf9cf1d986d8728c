"""The policy of `collect` and `evaluate`, whose weights never change: a served model, or one that is loaded here."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path

from ..ledger.ledger import Ledger
from ..ledger.log.bucket.address import is_bucket
from ..ledger.log.disk import private_folder
from ..ledger.log.locations import open_tree
from ..schemas.calls import RolloutRequest
from ..schemas.task_rows import TaskSet
from .config import Config
from .observer import Observer
from .preflight import refuse_tools, require_extras
from .rollouts.agent import Agent, Ended
from .rollouts.chat import chat_of
from .rollouts.engine import BatchedEngine
from .rollouts.engines import agent_of, start_vllm
from .rollouts.served_model import ServedModel
from .rollouts.vllm_transfer import warn_of_files
from .weight_sync import WeightSync


class FixedPolicy:
    """Plays every role with one set of weights, which are reached or loaded only when they are first needed.

    `saved` is a checkpoint's place and its weights' hash. `command` names the folder that vLLM is sent them in.
    """

    def __init__(
        self,
        ledger: Ledger,
        config: Config,
        observer: Observer,
        command: str,
        saved: tuple[str, str | None] | None = None,
    ) -> None:
        self._ledger = ledger
        self._config = config
        self._observer = observer
        self._command = command
        self._saved = saved
        self._cleanups = ExitStack()

    def __call__(self, requests: Sequence[RolloutRequest]) -> Iterator[Ended]:
        return self._agent.stream(requests)

    def prepare(self, task_sets: Iterable[TaskSet]) -> None:
        """Reaches or loads the model now, and raises `BadInput` if it cannot play these tasks."""
        problem = self._agent.tool_problem
        if problem:
            refuse_tools(self._config, task_sets, problem)

    def close(self) -> None:
        self._cleanups.close()

    @cached_property
    def _agent(self) -> Agent:
        settings = self._config.settings
        assert settings.model is not None
        if not settings.model.base_url:
            return self._agent_of_loaded_weights()
        self._observer.phase("reaching the model")
        model = ServedModel(settings.model, settings.rollout)
        model.require_reachable()
        return agent_of(self._config, model, None, self._observer.phase)

    def _on_disk(self, place: str) -> Path:
        """A checkpoint's folder. Of one in a bucket, only the weights are downloaded."""
        if not is_bucket(place):
            return Path(place)
        folder = self._cleanups.enter_context(private_folder(self._ledger.folder)) / Path(place).name
        open_tree(place).download(folder, top_only=True)
        return folder

    def _agent_of_loaded_weights(self) -> Agent:
        require_extras(self._config.settings)
        self._observer.phase("loading the model")
        from .learning.process_group import pick_device
        from .model.loading import load_model, load_trained, pick_dtype, save_model
        from .rollouts.transformers_engine import TransformersEngine
        from .rollouts.vllm_weights import prepare_for_vllm, probe, send_and_check, weight_stream

        config = self._config
        device = pick_device()
        settings = config.settings
        assert settings.model is not None
        dtype = pick_dtype(settings.train.precision, device)
        if self._saved:
            place, weights_sha256 = self._saved
            model, tokenizer = load_trained(settings.model, config.folder, dtype, self._on_disk(place), weights_sha256)
        else:
            model, tokenizer = load_model(settings.model, config.folder, dtype, 0)
        chat = chat_of(tokenizer, model.generation_config, settings.model)
        if settings.rollout.engine == "transformers":
            engine = BatchedEngine(TransformersEngine(model.to(device), device))
            return agent_of(config, engine, chat, self._observer.phase)
        weight_sync = WeightSync(config, self._ledger, self._command)
        self._cleanups.callback(weight_sync.clear)
        vllm = self._cleanups.enter_context(closing(start_vllm(config, device)))

        def send(scrambled: bool) -> None:
            if vllm.why_files is None:
                return vllm.receive(weight_stream(model, sorted(model.named_parameters()), device, scrambled))
            # A copy, since a live run may delete its checkpoint, and a server may see only rollout.weights_dir.
            with weight_sync.next_folder() as folder:
                save_model(model, folder)
                prepare_for_vllm(folder, model, scrambled)
                vllm.load(folder)

        warn_of_files(settings, vllm.why_files)
        send_and_check(send, lambda: [probe(vllm, chat)])
        return agent_of(config, vllm, chat, self._observer.phase)
