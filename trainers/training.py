"""The loop of `rubricdb train`: a DeepSpeed trainer that learns from the batches of a driver."""

import logging
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..ledger.ledger import Ledger, drive_plan
from ..schemas.calls import Episode, RolloutRequest
from ..schemas.dotted import differences
from ..schemas.errors import BadInput, DamagedLedger, RunStopped, describe
from .checkpoints import save_checkpoint
from .config import Config, plan_of
from .observer import Observer
from .rollouts.agent import Agent
from .rollouts.chat import Chat

if TYPE_CHECKING:
    from .learning.learner import Learner

logger = logging.getLogger("rubricdb")

_EXTRA = ("torch", "deepspeed", "transformers", "peft")
_SHAPES_A_CHECKPOINT = ("model.name", "model.lora_", "train.zero", "train.precision")


class Training:
    """Making one checks all that can be checked without the model, and writes nothing."""

    def __init__(self, ledger: Ledger, config: Config, observer: Observer) -> None:
        self._ledger, self._config, self._observer = ledger, config, observer
        self._plan, self._make_environment = plan_of(config, self._roll_out)
        self._driver = drive_plan(ledger, self._plan)
        self._driver.on_phase = observer.phase
        self._require_resumable()
        if missing := [name for name in _EXTRA if find_spec(name) is None]:
            raise BadInput(
                f"Training needs {', '.join(missing)}. Install the extra from where rubricdb came: "
                'pip install ".[train]" in a clone, or pip install "rubricdb[train] @ URL" with its wheel or git URL.'
            )
        checkpoint = self._driver.resume_checkpoint
        self._saved = (self._driver.step, checkpoint.weights_sha256) if checkpoint else None

    def run(self) -> dict[str, Any]:
        driver, settings = self._driver, self._config.settings
        if not self._plan.judges:
            logger.warning("There is no judge, so this run trains on the task reward alone.")
        self._observer.started(driver.step, settings.steps)
        if driver.step < settings.steps:
            _ = self._agent  # A model that does not load must fail before anything is written.
        self._evaluate_if_due()
        try:
            for batch in driver.batches(include_empty=True):
                loss, metrics = self._learner.update(batch) if batch.samples else (None, None)
                self._observer.stepped(driver.finish_step(loss, metrics), loss)
                if batch.step % settings.train.checkpoint_every == 0 or batch.step == settings.steps:
                    self._checkpoint()
                self._evaluate_if_due()
        except RunStopped:
            if driver.is_between_steps:
                self._checkpoint()
            raise
        if self._ledger.run(self._config.run).stats()["scored_rollouts"] == 0:
            raise RunStopped("No rollout had a reward, so nothing was trained. `rubricdb rollouts` gives the causes.")
        result = {"run": self._config.run, "step": driver.step, "weights_sha256": self._checkpoint()}
        return result | {"checkpoint": driver.checkpoints()[-1]}

    def _require_resumable(self) -> None:
        recorded, path = self._ledger.settings(self._config.run), self._driver.resume_from
        if recorded is None:
            return
        # With no checkpoint yet, the recorded rollouts still hold one model's token ids.
        fixed = _SHAPES_A_CHECKPOINT if path else ("model.name",)
        changes = differences(recorded.model_dump(), self._config.settings.model_dump())
        for name, (old, new) in changes.items():
            if name.startswith(fixed):
                raise BadInput(
                    f"{name} cannot change from {old!r} to {new!r}, since what run {self._config.run!r} has saved "
                    "would no longer fit. Start a new run with --run."
                )
        if path and not Path(path).is_dir():
            raise BadInput(f"The run's newest checkpoint, {path}, is gone. Restore it, or start a new run with --run.")

    @cached_property
    def _learner(self) -> "Learner":
        self._observer.phase("loading the model")
        from .learning.learner import Learner

        learner = Learner(self._config.settings, self._config.folder)
        if (path := self._driver.resume_from) and (checkpoint := self._driver.resume_checkpoint):
            try:
                learner.load(Path(path))
            except BadInput:
                raise
            except Exception as error:
                raise DamagedLedger(f"The checkpoint {path} cannot be loaded. {describe(error)}") from error
            if learner.weights_sha256() != checkpoint.weights_sha256:
                raise DamagedLedger(f"The checkpoint {path} does not hold the weights that the ledger recorded for it.")
        return learner

    @cached_property
    def _agent(self) -> Agent:
        learner = self._learner
        from .rollouts.transformers_engine import TransformersEngine

        ends = learner.model.generation_config.eos_token_id
        chat = Chat(learner.tokenizer, ends if isinstance(ends, list) else [ends])
        engine = TransformersEngine(learner.model, learner.device)
        return Agent(engine, chat, self._make_environment, self._config.settings.env, self._observer.phase)

    def _roll_out(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        return self._agent(requests)

    def _evaluate_if_due(self) -> None:
        step, settings = self._driver.step, self._config.settings
        due = step in (0, settings.steps) or (settings.eval.every and step % settings.eval.every == 0)
        if due and self._plan.eval_tasks.tasks:
            self._observer.evaluated(self._driver.evaluate())

    def _checkpoint(self) -> str | None:
        """Saves unless this step's weights are saved already, and returns their hash."""
        if self._saved is None or self._saved[0] != self._driver.step:
            self._observer.phase("saving a checkpoint")
            weights = self._learner.weights_sha256()
            save_checkpoint(self._driver, self._ledger.folder, self._config.run, self._learner.save, weights)
            self._saved = self._driver.step, weights
        return self._saved[1]
