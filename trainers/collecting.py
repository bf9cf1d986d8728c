"""The loop of `rubricdb collect`: a recipe's steps with no update, on weights that never change."""

import logging
from typing import Any

from ..ledger.ledger import Ledger, database_of, drive_plan
from ..ledger.orchestrator.plan import part_named
from ..ledger.orchestrator.step_report import StepReport
from ..ledger.reports.training import had_a_reward, rollout_metrics
from ..ledger.rules.kinds import Requirement
from ..ledger.rules.parts import Parts
from ..ledger.rules.recipes import resolve_settings
from ..schemas.dotted import differences
from ..schemas.errors import BadInput, RunStopped
from .config import Config, plan_of
from .dry_run import dry_run
from .fixed_policy import FixedPolicy
from .observer import Observer
from .phase_clock import PhaseClock
from .preemption import Preemption
from .preflight import require_servers
from .rollouts.served_model import NO_REPLY

logger = logging.getLogger("rubricdb")

_ONLY_IN_TRAINING: dict[Requirement, str] = {
    "scorer": "the policy's log-probability of each skill",
    "teacher": "an update, in which the policy learns a teacher's log-probabilities",
}
# How the names of settings start.
_OF_AN_UPDATE = (
    "train.",
    "loss.",
    "teacher.",
    "distil.",
    "model.lora_",
    "rollout.max_logprob_gap",
    "guidance.as_scaffold",
)
_OF_LOADED_WEIGHTS = ("model.revision", "model.attention", "model.chat_options", "train.precision")
_OF_AN_ENGINE = tuple(
    f"rollout.{name}" for name in ("engine", "wait_s", "api_key_env", "timeout_s", "options", "weights_dir")
)
_USED_ALL_THE_SAME = ("train.max_empty_steps", "train.precision")


def require_same_model(ledger: Ledger, config: Config) -> None:
    """Refuses to add one model's rollouts to another's, whose pass rates would then describe neither."""
    recorded = ledger.settings(config.run)
    model = config.settings.model
    if recorded and recorded.model and model and recorded.model.name != model.name:
        raise BadInput(
            f"model.name cannot change from {recorded.model.name!r} to {model.name!r}, since run {config.run!r} is "
            "the record of one model. Start a new run with --run."
        )


def warn_of_unused_settings(config: Config, only: str = "") -> None:
    """Names the settings, of those that start with `only`, that differ from the recipe's and have no effect."""
    settings = config.settings
    assert settings.model is not None
    defaults = resolve_settings({"recipe": settings.recipe, "model": settings.model.name})
    given = [name for name in differences(defaults.model_dump(), settings.model_dump()) if name.startswith(only)]
    untrained = [name for name in given if name.startswith(_OF_AN_UPDATE) and name not in _USED_ALL_THE_SAME]
    if untrained:
        logger.warning("No weights are trained, so these settings are not used: %s.", ", ".join(untrained))
    unloaded = [name for name in given if name.startswith((*_OF_LOADED_WEIGHTS, *_OF_AN_ENGINE))]
    if unloaded and config.is_served:
        logger.warning(
            "The model is served, so these settings are not used: %s. Its own are model.api_key_env, model.timeout_s "
            "and model.extra_body.",
            ", ".join(unloaded),
        )


def _require_no_training(config: Config) -> None:
    settings = config.settings
    for requirement, kind in Parts(settings).requirements.items():
        if requirement in _ONLY_IN_TRAINING:
            raise BadInput(
                f"{part_named(settings, kind)} needs {_ONLY_IN_TRAINING[requirement]}, which collect does not have. "
                f"Choose another recipe or {kind}, or use rubricdb train."
            )


class Collecting:
    """One `rubricdb collect`. Making it checks all that needs neither the model nor a server, and writes nothing."""

    def __init__(self, ledger: Ledger, config: Config, observer: Observer) -> None:
        _require_no_training(config)
        self._ledger = ledger
        self._config = config
        self._observer = observer
        self._clock = PhaseClock()
        self._preemption = Preemption()
        self._policy = FixedPolicy(ledger, config, observer, "collect")
        self._plan = plan_of(config, self._policy, source="collect")
        self._driver = drive_plan(ledger, self._plan)
        self._driver.on_phase = self._enter_phase
        require_same_model(ledger, config)
        warn_of_unused_settings(config)
        if not self._plan.judges:
            logger.warning("There is no judge, so this run records the task reward alone, and finds no rubrics.")

    def dry_run(self) -> dict[str, Any]:
        """Tries one rollout and each judge, and records nothing."""
        self._prepare()
        dry_run(self._plan, self._observer.tell)
        return {"run": self._config.run, "step": self._driver.step, "dry_run": True}

    def run(self, *, check: bool = False) -> dict[str, Any]:
        """Goes on up to `steps`. With `check`, a dry run comes first. SIGTERM stops it at once."""
        driver = self._driver
        steps = self._config.settings.steps
        with self._preemption.listening(lambda: True), self._preemption.reported():
            self._observer.started(driver.step, steps)
            if check:
                self.dry_run()
            elif driver.step < steps:
                self._prepare()
            try:
                self._take_steps()
            finally:
                driver.stop()
        if driver.step and not had_a_reward(database_of(self._ledger), self._config.run):
            raise RunStopped("No rollout had a reward. `rubricdb rollouts` gives the causes.")
        return {"run": self._config.run, "step": driver.step}

    def close(self) -> None:
        self._policy.close()

    def _prepare(self) -> None:
        """A server that is not there, or a model that does not load, must fail before anything is written."""
        self._observer.phase("reaching the servers")
        require_servers(self._config, self._plan)
        self._policy.prepare([self._plan.tasks, self._plan.eval_tasks])

    def _take_steps(self) -> None:
        self._clock.take()  # Loading is no part of a step.
        self._evaluate_if_due()
        for batch in self._driver.batches(include_empty=True):
            measured = rollout_metrics(database_of(self._ledger), self._config.run, batch.step, batch.policy_version)
            metrics = {name: value for name, value in measured.items() if not name.startswith("staleness/")}
            del batch  # Or it would be held while the next is sampled.
            report = self._driver.finish_step(None, metrics | self._clock.take())
            self._observer.stepped(report, None)
            self._stop_if_no_rollout_got_a_reply(report)
            self._evaluate_if_due()

    def _stop_if_no_rollout_got_a_reply(self, report: StepReport) -> None:
        """A server may answer small requests and fail every real one, as when `model.timeout_s` is too short."""
        rollout = self._config.settings.rollout
        causes = [problem for problem in report.problems if problem.startswith(NO_REPLY)]
        if report.mean_reward is None and len(causes) >= rollout.batch * rollout.group:
            raise RunStopped(f"Stopped after step {report.step}: in every rollout, {causes[0]}")

    def _enter_phase(self, phase: str) -> None:
        if phase != "training":
            self._clock.enter(phase)
            self._observer.phase(phase)

    def _evaluate_if_due(self) -> None:
        if self._plan.evaluates_after(self._driver.step):
            self._observer.evaluated(self._driver.evaluate())
