"""The commands that make runs: train, collect, worker, evaluate, retrain and simulate."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from .. import render
from ..render.output import note, say
from .options import AllowImportFlag, LedgerFlags, SetFlag, allow_imports, setting_layers

ConfigArgument = Annotated[Path, Argument(metavar="CONFIG", help="A TOML file; see docs/training.md.")]
CheckFlag = Annotated[bool, Option("--check", help="First try one rollout and each judge, and stop if one fails.")]
DryRunFlag = Annotated[bool, Option("--dry-run", help="Do what --check does, and stop there.")]
_SIMULATION_LINES_EVERY = 10


@dataclass
class ConfigFlags(LedgerFlags):
    """The flags of a command that reads a config."""

    run: Annotated[str | None, Option("--run", metavar="NAME", help="Instead of the config's run.")] = None
    set_: SetFlag = None

    @property
    def overrides(self) -> list[dict[str, Any]]:
        """The layers of settings that go over the config's."""
        return [*setting_layers(self.set_), {} if self.run is None else {"run": self.run}]


def _serve_if_not_rank_0() -> None:
    """On any rank but 0, serves rank 0's requests and exits. Under a launcher, every rank runs the command."""
    from ...trainers.distributed.trainer import serve
    from ...trainers.placement import placement_from_launcher
    from ..render.progress import stdout_to_stderr

    place = placement_from_launcher()
    if place and place.rank:
        with stdout_to_stderr():
            serve(place)
        raise Exit


def train(
    flags: ConfigFlags,
    config: ConfigArgument,
    check: CheckFlag = False,
    dry_run: DryRunFlag = False,
    from_step: Annotated[int | None, Option(metavar="N", help="Go on from step N, on a new branch.")] = None,
    allow_import: AllowImportFlag = None,
) -> None:
    """Train a model through the ledger. Resumes if the run exists."""
    from ...trainers.config import read_config, require_weights, with_launcher_world_size
    from ...trainers.distributed.trainer import DistributedTrainer
    from ...trainers.tracking import Tracking
    from ...trainers.training import Training
    from ..render.progress import RunProgress, meter, stdout_to_stderr

    _serve_if_not_rank_0()
    allow_imports(allow_import, config.parent)
    read = with_launcher_world_size(read_config(config, flags.overrides))
    require_weights(read, "train")
    with stdout_to_stderr(), flags.open_ledger(create=True) as ledger:
        with (
            meter("starting") as progress,
            closing(DistributedTrainer(read, ledger, progress.describe)) as trainer,
            Tracking(RunProgress(progress), ledger, read) as observer,
        ):
            training = Training(ledger, read, trainer, observer, from_step)
            result = training.dry_run() if dry_run else training.run(check=check)
        evaluations = [] if dry_run else ledger.run(read.run).stats_by("step", split="eval")
    if dry_run:
        return flags.show(result, lambda _: say("The check passed. Nothing was trained or recorded."))
    held_out = [{name: row.get(name) for name in ("step", "mean_reward", "rubric_scores")} for row in evaluations]
    flags.show({**result, "held_out": held_out}, render.training.trained, flags.repeated(read.run))


def _require_no_launcher(command: str) -> None:
    from ...schemas.errors import BadInput
    from ...trainers.placement import placement_from_launcher

    if placement_from_launcher():
        raise BadInput(f"{command} runs in one process. Start it without a launcher.")


def collect(
    flags: ConfigFlags,
    config: ConfigArgument,
    check: CheckFlag = False,
    dry_run: DryRunFlag = False,
    allow_import: AllowImportFlag = None,
) -> None:
    """Run the recipe with no update, on a model such as one behind model.base_url. Resumes if the run exists."""
    from ...trainers.collecting import Collecting
    from ...trainers.config import read_config
    from ...trainers.tracking import Tracking
    from ..render.progress import RunProgress, meter, stdout_to_stderr

    _require_no_launcher("collect")
    allow_imports(allow_import, config.parent)
    read = read_config(config, flags.overrides)
    with (
        stdout_to_stderr(),
        flags.open_ledger(create=True) as ledger,
        meter("starting") as progress,
        Tracking(RunProgress(progress, trains=False), ledger, read) as observer,
        closing(Collecting(ledger, read, observer)) as collecting,
    ):
        result = collecting.dry_run() if dry_run else collecting.run(check=check)
    if dry_run:
        return flags.show(result, lambda _: say("The check passed. Nothing was recorded."))
    flags.show(result, render.training.collected, flags.repeated(read.run))


def worker(flags: ConfigFlags, config: ConfigArgument, allow_import: AllowImportFlag = None) -> None:
    """Play the rollouts of a run that has rollout.workers = true, from any host. Ends when the run does."""
    from ...trainers.config import read_config, require_weights
    from ...trainers.worker import RolloutWorker, require_fit_for_a_worker
    from ..render.progress import stdout_to_stderr

    allow_imports(allow_import, config.parent)
    read = read_config(config, flags.overrides)
    require_weights(read, "worker")
    require_fit_for_a_worker(read)
    with _stop_on_signals() as stop, stdout_to_stderr(), flags.open_ledger(create=True) as ledger:
        result = RolloutWorker(ledger, read, note).run(stop)
    flags.show(result, render.training.worked)


@contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """An event that the first Ctrl-C or SIGTERM sets. A second has its usual effect."""
    stop = threading.Event()

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def on_signal(*_: object) -> None:
        restore()
        stop.set()

    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in before:
        signal.signal(number, on_signal)
    try:
        yield stop
    finally:
        restore()


def evaluate(
    flags: ConfigFlags,
    config: ConfigArgument,
    checkpoint: Annotated[
        int | None, Option(metavar="N", help="The step. Default: the newest. 0 is untrained.")
    ] = None,
) -> None:
    """Evaluate a checkpoint or a served model on the held-out tasks, and on the rubrics that have retired."""
    from ...schemas.errors import RunStopped
    from ...trainers.config import read_config
    from ...trainers.evaluating import evaluate as run_evaluation
    from ..render.progress import RunProgress, meter, stdout_to_stderr

    _require_no_launcher("evaluate")
    read = read_config(config, flags.overrides)
    with stdout_to_stderr(), flags.open_ledger(create=read.is_served) as ledger, meter("evaluating") as progress:
        result: dict[str, Any] = {**run_evaluation(ledger, read, checkpoint, RunProgress(progress))}
        is_trained = next(row for row in ledger.runs(archived=True) if row["run"] == read.run)["source"] == "train"
    problems = result.pop("problems")
    result["warnings"] = render.training.evaluation_warnings(problems, result["retention"])
    if problems and not result["rollouts"] and all(row["retained"] is None for row in result["retention"]):
        raise RunStopped(f"Nothing could be evaluated. {result['warnings'][0]}")
    flags.show(result, render.training.evaluated, is_trained=is_trained)
    for warning in result["warnings"]:
        note(f"Warning: {warning}")


def retrain(
    flags: ConfigFlags,
    config: ConfigArgument,
    to: Annotated[Path, Option(metavar="DIR", help="A new folder for the weights.")],
    allow_import: AllowImportFlag = None,
) -> None:
    """Train again from a run's recorded batches alone, with no rollout and no judge. The ledger is only read."""
    from ...trainers.config import read_config, require_weights
    from ...trainers.retraining import retrain as train_again
    from ..render.progress import RunProgress, meter, stdout_to_stderr

    _serve_if_not_rank_0()
    allow_imports(allow_import, config.parent)
    read = read_config(config, flags.overrides)
    require_weights(read, "retrain")
    with stdout_to_stderr(), flags.open_ledger() as ledger, meter("retraining") as progress:
        result = train_again(ledger, read, flags.overrides, to.expanduser(), RunProgress(progress))
    flags.show(result, render.training.retrained)


def simulate(
    flags: LedgerFlags,
    run: Annotated[str, Option(metavar="NAME", help="The run to start or resume.")] = "simulated",
    recipe: Annotated[str | None, Option(metavar="R", help="Default: arise. docs/recipes.md lists them.")] = None,
    steps: Annotated[
        int | None, Option(metavar="N", help="Run up to this step. Default: 150, or the recipe's if fewer.")
    ] = None,
    batch: Annotated[int | None, Option(metavar="B", help="Tasks in a step. Default: the recipe's.")] = None,
    group: Annotated[int | None, Option(metavar="G", help="Rollouts of each task. Default: the recipe's.")] = None,
    tasks: Annotated[int | None, Option(metavar="T", help="Tasks in all. Default: 1728.")] = None,
    seed: Annotated[int | None, Option(metavar="S", help="Default: 0.")] = None,
    plant: Annotated[
        list[str] | None, Option(metavar="FAULT", help="Plant a fault for audit to find. docs/simulator.md lists them.")
    ] = None,
    set_: SetFlag = None,
    allow_import: AllowImportFlag = None,
) -> None:
    """Run the real rules over a simulated policy and judge. A resumed run keeps the settings that are left out."""
    from ...trainers.simulator.loop import simulate as run_simulation
    from ..render.progress import RunProgress, meter

    allow_imports(allow_import)
    given: dict[str, Any] = {"recipe": recipe, "steps": steps, "seed": seed, "rollout.batch": batch}
    given |= {"rollout.group": group, "simulator.tasks": tasks, "simulator.faults": plant or None}
    layers = [{name: value for name, value in given.items() if value is not None}, *setting_layers(set_)]
    with flags.open_ledger(create=True) as ledger:
        with meter("simulating") as progress:
            step = run_simulation(ledger, run, layers, RunProgress(progress, _SIMULATION_LINES_EVERY))
        decisions = ledger.run(run).history("rubric")
    by_rules = [row for row in decisions if row["actor"] != "config"]
    added = sum(row["action"] == "add" for row in by_rules)
    retired = [row["subject"] for row in by_rules if row["action"] == "retire"]
    result = {"run": run, "step": step, "simulated": True, "added": added, "retired": len(retired)}
    flags.show(result, render.training.simulated, retired, flags.repeated(run), has_faults=bool(plant))
