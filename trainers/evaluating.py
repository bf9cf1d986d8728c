"""`rubricdb evaluate`: rolls out a checkpoint's weights in one process, with no optimizer."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from ..ledger.ledger import Ledger, database_of
from ..ledger.orchestrator.evaluation.checkpoint import CheckpointEvaluation
from ..ledger.projections.checkpoints import checkpoints_on_disk, location
from ..ledger.reports.results import Evaluated
from ..schemas.calls import Episode, RolloutRequest, ScoreRequest
from ..schemas.errors import BadInput
from ..schemas.facts import CheckpointSaved
from .config import Config, plan_of, require_unchanged, trained_run
from .observer import Observer
from .preflight import require_extras, require_servers
from .rollouts.agent import Agent
from .rollouts.chat import chat_of
from .rollouts.engine import BatchedEngine
from .rollouts.engines import agent_of, start_vllm
from .rollouts.vllm_transfer import warn_of_files
from .weight_sync import WeightSync


def _chosen(ledger: Ledger, run: str, step: int | None) -> CheckpointSaved | None:
    """The checkpoint of this step, by default the newest. None stands for the model before training."""
    saved = {checkpoint.step: checkpoint for checkpoint in checkpoints_on_disk(database_of(ledger), run)}
    if step is None and saved:
        return saved[max(saved)]
    if step is not None and (step == 0 or step in saved):
        return saved.get(step)
    listed = ", ".join(map(str, sorted({0, *saved})))
    raise BadInput(
        f"Run {run!r} has no checkpoint{'' if step is None else f' of step {step}'} on disk. --checkpoint takes "
        f"{listed}, where 0 is the model before training. train.keep_checkpoints says how many are kept."
    )


def _no_scores(requests: Sequence[ScoreRequest]) -> NoReturn:
    raise AssertionError("a checkpoint is evaluated with no guidance, so no skill is scored")


class EvaluateCommand:
    """One `rubricdb evaluate`. The model is loaded only when a rollout is needed."""

    def __init__(self, ledger: Ledger, config: Config, step: int | None, observer: Observer) -> None:
        self._ledger = ledger
        self._config = config
        self._observer = observer
        _, recorded = trained_run(ledger, config.run)
        require_unchanged(config, recorded, ("model.name", "model.lora_"), "Give it as the run had it.")
        checkpoint = _chosen(ledger, config.run, step)
        database = database_of(ledger)
        self._saved = checkpoint and (Path(location(database, checkpoint) or ""), checkpoint.weights_sha256)
        self._plan = plan_of(config, self._roll_out, _no_scores)
        self._plan.warn()
        place = (checkpoint.step, checkpoint.policy_version) if checkpoint else (0, 0)
        self._evaluation = CheckpointEvaluation(database, self._plan, *place)
        require_extras(config.settings)
        self._cleanups = ExitStack()

    def run(self) -> Evaluated:
        self._observer.phase("reaching the servers")
        require_servers(self._config, self._plan)
        with self._cleanups:
            return self._evaluation.run(self._observer.phase)

    def _roll_out(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        return self._agent(requests)

    @cached_property
    def _agent(self) -> Agent:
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
            model, tokenizer = load_trained(settings.model, config.folder, dtype, *self._saved)
        else:
            model, tokenizer = load_model(settings.model, config.folder, dtype, 0)
        chat = chat_of(tokenizer, model, settings.model)
        if settings.rollout.engine == "transformers":
            engine = BatchedEngine(TransformersEngine(model.to(device), device))
            return agent_of(config, engine, chat, self._observer.phase)
        weight_sync = WeightSync(config, self._ledger, "evaluate")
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
