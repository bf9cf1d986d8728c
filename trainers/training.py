"""The loop of `rubricdb train`: a DeepSpeed trainer that learns from the batches of a driver."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..ledger.ledger import Ledger, database_of, drive_plan
from ..ledger.orchestrator.batch import Batch, recorded_steps
from ..ledger.projections.checkpoints import checkpoint_exists
from ..ledger.reports.training import had_a_reward, rollout_metrics
from ..schemas.calls import RolloutRequest, ScoreRequest
from ..schemas.errors import BadInput, DamagedLedger, Preempted, RubricdbError, RunStopped, describe
from ..schemas.values import Role
from .background import background_sampler
from .checkpoints import Checkpoints, given_home
from .config import Config, initial_seed, plan_of, require_unchanged
from .distributed.trainer import DistributedTrainer
from .dry_run import dry_run
from .observer import Observer
from .phase_clock import PhaseClock
from .preflight import require_extras, require_servers
from .retraining import repeat_updates
from .rollouts.agent import Ended
from .server_versions import ServerVersions

logger = logging.getLogger("rubricdb")

_SHAPES_A_CHECKPOINT = ("model.name", "model.lora_", "train.zero", "train.precision", "train.ranks")
_GAP_FROM_THE_ENGINE = "It may be sampling from old weights, or from another model."
_GAP_FROM_A_LAG = "The policy moves far within the lag. If the gap keeps growing, lower rollout.lag or train.lr."


@contextmanager
def _loading(checkpoint: str) -> Iterator[None]:
    try:
        yield
    except RubricdbError:
        raise
    except Exception as error:
        raise DamagedLedger(f"The checkpoint {checkpoint} cannot be loaded. {describe(error)}") from error


class Training:
    """One `rubricdb train`. Making it checks all that needs neither the model nor a server, and writes nothing."""

    def __init__(
        self,
        ledger: Ledger,
        config: Config,
        trainer: DistributedTrainer,
        observer: Observer,
        from_step: int | None = None,
    ) -> None:
        self._ledger = ledger
        self._config = config
        self._idle_trainer = trainer
        self._observer = observer
        self._preemption = trainer.preemption
        self._clock = PhaseClock()
        self._sampler = background_sampler(config, lambda: self._trainer)
        self._plan = replace(
            plan_of(config, self._sampler.roll_out if self._sampler else self._roll_out, self._score),
            from_step=from_step,
            versions=self._sampler.engine if self._sampler else None,
            plays_whole_rounds=config.settings.rollout.engine == "transformers",
            serve=self._serve,
        )
        self._driver = drive_plan(ledger, self._plan)
        self._driver.on_phase = self._enter_phase
        home = given_home(config, ledger)
        self._checkpoints = Checkpoints(ledger, self._driver, config.run, home, trainer.on_each_host)
        self._require_resumable()
        require_extras(config.settings)
        checkpoint = self._driver.resume_checkpoint
        self._has_updates_to_repeat = from_step is not None and from_step > (checkpoint.step if checkpoint else 0)
        self._saved: tuple[int, str | None] | None = None  # The newest checkpoint's step, and its weights' hash.
        if checkpoint and not self._has_updates_to_repeat:
            self._saved = self._driver.step, checkpoint.weights_sha256
        if not self._plan.judges and config.settings.teacher is None:
            logger.warning("There is no judge, so this run trains on the task reward alone.")

    def dry_run(self) -> dict[str, Any]:
        """Tries one rollout and each judge, and records nothing."""
        self._checkpoints.check_the_place()
        self._try_one_rollout()
        self._checkpoints.forget_download()
        return {"run": self._config.run, "step": self._driver.step, "dry_run": True}

    def _try_one_rollout(self) -> None:
        self._trainer.prepare_engine()
        dry_run(replace(self._plan, policy=self._roll_out), self._observer.tell)

    def run(self, *, check: bool = False) -> dict[str, Any]:
        """Trains up to `steps`. With `check`, a dry run comes first. SIGTERM saves a checkpoint and stops it."""
        driver = self._driver
        with self._preemption.listening(lambda: driver.is_between_steps), ExitStack() as cleanup:
            if self._sampler:
                cleanup.callback(self._sampler.close)
            with self._preemption.reported():
                self._prepare(check=check)
            try:
                with self._preemption.reported(), self._ending_all_calls():
                    self._train()
            except RunStopped as stop:
                if driver.is_between_steps and (driver.step or not isinstance(stop, Preempted)):
                    self._checkpoint()
                raise
        if driver.step and not had_a_reward(database_of(self._ledger), self._config.run):
            raise RunStopped("No rollout had a reward, so nothing was trained. `rubricdb rollouts` gives the causes.")
        result = {"run": self._config.run, "step": driver.step, "weights_sha256": self._checkpoint()}
        return result | {"checkpoint": driver.checkpoints()[-1]}

    def _prepare(self, *, check: bool) -> None:
        steps = self._config.settings.steps
        self._observer.started(self._driver.step, steps)
        if self._driver.step < steps:
            self._checkpoints.check_the_place()
            self._trainer.prepare_engine()  # A model that does not load must fail before anything is written.
            if self._sampler and self._driver.resume_from and self._plan.from_step is None:
                folder = self._checkpoints.on_disk(self._driver.resume_from)
                with _loading(self._driver.resume_from):
                    self._sampler.engine.load(folder)
        if check:
            self._try_one_rollout()
        if self._plan.from_step is not None:
            self._branch()
        self._checkpoints.forget_download()

    def _train(self) -> None:
        settings = self._config.settings
        self._clock.take()  # Loading is no part of a step.
        self._evaluate_if_due()
        for batch in self._driver.batches(include_empty=True):
            loss, metrics = self._update(batch) if batch.samples else (None, {})
            metrics |= rollout_metrics(database_of(self._ledger), self._config.run, batch.step, batch.policy_version)
            with self._preemption.held_back():
                report = self._driver.finish_step(loss, metrics | self._clock.take())
                self._observer.stepped(report, loss)
                if batch.step % settings.train.checkpoint_every == 0 or batch.step == settings.steps:
                    self._checkpoint()
            del batch  # Or it would be held while the next is sampled.
            self._evaluate_if_due()

    @contextmanager
    def _ending_all_calls(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._driver.stop()
            if self._sampler:
                self._sampler.stop()

    def _enter_phase(self, phase: str) -> None:
        self._clock.enter(phase)
        self._observer.phase(phase)

    def _require_resumable(self) -> None:
        path = self._driver.resume_from
        # With no weights to take over, the recorded rollouts still hold one model's token ids.
        fixed = _SHAPES_A_CHECKPOINT if path or self._plan.from_step else ("model.name",)
        require_unchanged(self._config, self._ledger.settings(self._config.run), fixed, "Start a new run with --run.")
        if path and not checkpoint_exists(path):
            raise BadInput(
                f"The run's newest checkpoint, {path}, is gone, or on another host. Restore it, or make its weights "
                f"again from the recorded batches with --from-step {self._driver.step}."
            )

    @cached_property
    def _trainer(self) -> DistributedTrainer:
        """The trainer, started on first use with the weights of the step that the run resumes from."""
        trainer = self._idle_trainer
        checkpoint = self._driver.resume_checkpoint
        path = self._driver.resume_from
        self._observer.phase("reaching the servers")
        require_servers(self._config, self._plan)
        trainer.start(initial_seed(self._ledger, self._config))
        if path and checkpoint:
            self._observer.phase("loading the checkpoint")
            folder = self._checkpoints.on_disk(path)
            with _loading(path):
                trainer.load(folder)
            if trainer.weights_sha256() != checkpoint.weights_sha256:
                raise DamagedLedger(f"The checkpoint {path} does not hold the weights that the ledger recorded for it.")
        if self._has_updates_to_repeat:
            first = checkpoint.step + 1 if checkpoint else 1
            last = self._driver.step
            logger.warning("No checkpoint holds step %d, so steps %d to %d are trained again.", last, first, last)
            steps = recorded_steps(database_of(self._ledger), self._config.run, first, last)
            compared = repeat_updates(trainer, steps, self._observer)
            differing = [row["step"] for row in compared if not row["matches"]]
            if differing:
                logger.warning("At step %d the weights are not bit for bit those that were recorded.", differing[0])
        return trainer

    def _branch(self) -> None:
        _ = self._trainer  # Weights that do not load must fail before the branch is recorded.
        with self._preemption.held_back():
            self._driver.begin()
            if self._has_updates_to_repeat or self._saved is None:
                self._checkpoint()

    def _roll_out(self, requests: Sequence[RolloutRequest]) -> Iterator[Ended]:
        return self._trainer.roll_out(requests)

    def _serve(self, version: int, role: Role) -> str:
        if isinstance(self._plan.versions, ServerVersions):
            return self._plan.versions.name(version)
        return self._trainer.serve(role)

    def _score(self, requests: Sequence[ScoreRequest]) -> list[list[list[float]]]:
        return self._trainer.score(requests)

    def _update(self, batch: Batch) -> tuple[float, dict[str, Any]]:
        settings = self._config.settings
        loss, metrics = self._trainer.update(batch, settings.train)
        if metrics["skipped"]:
            logger.warning("DeepSpeed made no update in step %d, since the gradient was not a number.", batch.step)
        if (metrics["logprob_gap"] or 0) > settings.rollout.max_logprob_gap:
            is_stale = any(sample.rollout.policy_version != batch.policy_version for sample in batch)
            logger.warning(
                "In step %d the engine's log-probabilities differ from the trainer's by %.3g a token, above "
                "rollout.max_logprob_gap = %g. %s",
                *(batch.step, metrics["logprob_gap"], settings.rollout.max_logprob_gap),
                _GAP_FROM_A_LAG if is_stale else _GAP_FROM_THE_ENGINE,
            )
        return loss, metrics

    def _evaluate_if_due(self) -> None:
        if self._plan.evaluates_after(self._driver.step):
            self._observer.evaluated(self._driver.evaluate())

    def _checkpoint(self) -> str | None:
        """Saves unless this step's weights are saved already, and returns their hash."""
        if self._saved is None or self._saved[0] != self._driver.step:
            self._enter_phase("saving a checkpoint")
            weights = self._trainer.weights_sha256()
            self._checkpoints.save(self._save, weights)
            self._saved = self._driver.step, weights
        return self._saved[1]

    def _save(self, folder: Path) -> None:
        self._trainer.save(folder)
        if self._sampler:
            self._sampler.engine.save(folder, self._driver.older_versions_in_use())
