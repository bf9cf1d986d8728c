"""`rubricdb evaluate`: rolls out a checkpoint's weights, or a served model, in one process and with no optimizer."""

from collections.abc import Sequence
from contextlib import closing
from typing import NoReturn

from ..ledger.ledger import Ledger, database_of, drive_plan
from ..ledger.orchestrator.evaluation.checkpoint import CheckpointEvaluation
from ..ledger.projections.checkpoints import loadable_checkpoints, location
from ..ledger.reports.results import Evaluated
from ..ledger.reports.runs import find_run, list_runs
from ..schemas.calls import ScoreRequest
from ..schemas.errors import BadInput
from ..schemas.facts import CheckpointSaved
from .collecting import require_same_model, warn_of_unused_settings
from .config import Config, plan_of, require_unchanged, trained_run
from .fixed_policy import FixedPolicy
from .observer import Observer
from .preflight import require_servers


def _chosen(ledger: Ledger, run: str, step: int | None) -> CheckpointSaved | None:
    """The checkpoint of this step, by default the newest. None stands for the model before training."""
    saved = {checkpoint.step: checkpoint for checkpoint in loadable_checkpoints(database_of(ledger), run)}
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


def _evaluate_trained(ledger: Ledger, config: Config, step: int | None, observer: Observer) -> Evaluated:
    _, recorded = trained_run(ledger, config.run)
    require_unchanged(config, recorded, ("model.name", "model.lora_"), "Give it as the run had it.")
    checkpoint = _chosen(ledger, config.run, step)
    database = database_of(ledger)
    saved = checkpoint and (location(database, checkpoint) or "", checkpoint.weights_sha256)
    with closing(FixedPolicy(ledger, config, observer, "evaluate", saved)) as policy:
        plan = plan_of(config, policy, _no_scores)
        plan.warn()
        place = (checkpoint.step, checkpoint.policy_version) if checkpoint else (0, 0)
        evaluation = CheckpointEvaluation(database, plan, *place)
        observer.phase("reaching the servers")
        require_servers(config, plan)
        return evaluation.run(observer.phase)


def _evaluate_collected(
    ledger: Ledger, config: Config, step: int | None, observer: Observer, reached: int | None
) -> Evaluated:
    """Evaluates at the step that the run has `reached`. If that is None, it starts the run, as `collect` would."""
    if step not in (None, 0, reached):
        raise BadInput(f"--checkpoint {step}: run {config.run!r} has no checkpoints, since its weights never change.")
    require_same_model(ledger, config)
    warn_of_unused_settings(config, only="model.")
    with closing(FixedPolicy(ledger, config, observer, "evaluate")) as policy:
        plan = plan_of(config, policy, _no_scores, source="collect")
        if reached is None and not plan.eval_tasks.tasks:
            raise BadInput("There is nothing to evaluate: tasks.eval is not set.")
        observer.phase("reaching the servers")
        require_servers(config, plan)
        if reached is None:
            policy.prepare([plan.eval_tasks])
            drive_plan(ledger, plan).evaluate()  # As a driver, since only that can start a run.
        else:
            plan.warn()
        place = (reached, None) if reached and step != 0 else (0, 0)
        return CheckpointEvaluation(database_of(ledger), plan, *place).run(observer.phase)


def evaluate(ledger: Ledger, config: Config, step: int | None, observer: Observer) -> Evaluated:
    """One `rubricdb evaluate`. A model is loaded only when a rollout is needed."""
    database = database_of(ledger)
    if config.is_served and not list_runs(database, config.run):
        return _evaluate_collected(ledger, config, step, observer, None)
    run = find_run(database, config.run)
    if run["source"] == "collect":
        return _evaluate_collected(ledger, config, step, observer, run["step"])
    if config.is_served:
        raise BadInput(
            f"Run {config.run!r} was not made by rubricdb collect, so the model at model.base_url is not its own. "
            "Name a new run with --run."
        )
    return _evaluate_trained(ledger, config, step, observer)
