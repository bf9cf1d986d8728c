"""Sends what a run records of each step and evaluation to the trackers in `report_to`."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from importlib.util import find_spec
from typing import Any

from ..ledger.ledger import Ledger, database_of
from ..ledger.orchestrator.evaluation.held_out import Evaluation
from ..ledger.orchestrator.step_report import StepReport
from ..ledger.reports.training import first_hash, recorded_metrics, step_pass_rates
from ..schemas.dotted import flatten
from ..schemas.errors import USER_CODE_ERRORS, BadInput, describe, missing_extra
from ..schemas.parts import PART_KINDS
from ..schemas.secrets import masked, named_secrets
from ..schemas.settings import Settings
from .config import Config
from .observer import Observer
from .trackers import TRACKERS, TrackedRun, Tracker

logger = logging.getLogger("rubricdb")

_SAFE_TEXTS = ("recipe", "model.name", "train.schedule", *(f"{kind}.name" for kind in PART_KINDS))
_LONGEST_TAG = 80


def _tag(rubric: str) -> str:
    """A rubric's id as part of a metric's name. If it has to change, a hash keeps it apart from others."""
    safe = re.sub(r"[^\w-]", "_", rubric)[:_LONGEST_TAG]
    return safe if safe == rubric else f"{safe}-{sha256(rubric.encode()).hexdigest()[:8]}"


def _safe_settings(settings: Settings) -> dict[str, Any]:
    """The numbers, the switches and a few names. Any other text may be an address or a secret."""
    values = flatten(settings.model_dump(mode="json"))
    return {name: value for name, value in values.items() if isinstance(value, int | float) or name in _SAFE_TEXTS}


class Tracking:
    """An observer that passes everything on to another, and reports to the trackers.

    They start with the first report, so that a run which never begins leaves nothing in them.
    """

    def __init__(self, observer: Observer, ledger: Ledger, config: Config) -> None:
        self._observer = observer
        self._ledger = ledger
        self._config = config
        self._working = list(dict.fromkeys(config.settings.report_to))
        missing = [name for name in self._working if find_spec(name) is None]
        if missing:
            raise BadInput(f"report_to: {missing_extra(missing, ','.join(missing))}")
        self._trackers: dict[str, Tracker] = {}
        self._resumed_after = 0
        self._secrets = named_secrets(config.settings.model_dump() | {"wandb_env": "WANDB_API_KEY"}, os.environ)

    def __enter__(self) -> "Tracking":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for name, tracker in self._trackers.items():
            with self._dropped_on_failure(name):
                tracker.close(failed=error_type is not None)

    def started(self, step: int, steps: int) -> None:
        self._resumed_after = step
        self._observer.started(step, steps)

    def phase(self, phase: str) -> None:
        self._observer.phase(phase)

    def tell(self, line: str) -> None:
        self._observer.tell(line)

    def stepped(self, report: StepReport, loss: float | None) -> None:
        self._observer.stepped(report, loss)
        self._log(report.step, lambda: self._step_values(report, loss))

    def evaluated(self, evaluation: Evaluation) -> None:
        self._observer.evaluated(evaluation)
        self._log(evaluation.step, lambda: self._evaluation_values(evaluation))

    def _step_values(self, report: StepReport, loss: float | None) -> dict[str, Any]:
        metrics = recorded_metrics(database_of(self._ledger), self._config.run, report.step)
        return metrics | self._pass_rates(report.step, "train") | {"loss": loss, "reward": report.mean_reward}

    def _evaluation_values(self, evaluation: Evaluation) -> dict[str, Any]:
        values = {"reward": evaluation.mean_reward, "rollouts": evaluation.rollouts}
        values |= {f"task_rubrics/{name}": value for name, value in (evaluation.rubric_scores or {}).items()}
        values |= self._pass_rates(evaluation.step, "eval")
        return {f"eval/{name}": value for name, value in values.items()}

    def _pass_rates(self, step: int, split: str) -> dict[str, float | None]:
        rates = step_pass_rates(database_of(self._ledger), self._config.run, step, split)
        return {
            "task_rubrics/pass_rate" if rubric is None else f"pass_rate/{_tag(masked(rubric, self._secrets))}": rate
            for rubric, rate in rates.items()
        }

    def _log(self, step: int, read_values: Callable[[], dict[str, Any]]) -> None:
        values = None
        for name in list(self._working):
            with self._dropped_on_failure(name):
                values = values or read_values()
                numbers = {key: float(value) for key, value in values.items() if isinstance(value, int | float)}
                if name not in self._trackers:
                    self._trackers[name] = TRACKERS[name](self._tracked_run())
                self._trackers[name].log(step, numbers)

    def _tracked_run(self) -> TrackedRun:
        run = self._config.run
        id_ = first_hash(database_of(self._ledger), run)[:16]
        settings = masked(_safe_settings(self._config.settings), self._secrets)
        return TrackedRun(run, id_, self._ledger.folder, self._resumed_after, settings)

    @contextmanager
    def _dropped_on_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except USER_CODE_ERRORS as error:
            if name in self._working:
                self._working.remove(name)
                cause = masked(describe(error), self._secrets)
                logger.warning("Nothing more is reported to %s, which failed. The ledger has it all. %s", name, cause)
