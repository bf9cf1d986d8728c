"""The commands that load a model."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..render import reports
from ..render.output import note, percent, say, say_json
from .options import AllowImportFlag, JsonFlag, LedgerFlag, SetFlag, allow_imports, flags_to_repeat, setting_layers

ConfigArgument = Annotated[Path, Argument(metavar="CONFIG", help="A TOML file; see docs/training.md.")]
OtherRunFlag = Annotated[str | None, Option("--run", metavar="NAME", help="Instead of the config's run.")]


def config_overrides(assignments: list[str] | None, run: str | None) -> list[dict[str, Any]]:
    return [*setting_layers(assignments), {} if run is None else {"run": run}]


def _follow_if_not_rank_0() -> None:
    """Under a launcher every rank runs the command, and all but the first only take its orders."""
    from ...trainers.distributed.trainer import serve
    from ...trainers.placement import placement_from_launcher
    from ..render.progress import stdout_to_stderr

    if (place := placement_from_launcher()) and place.rank:
        with stdout_to_stderr():
            serve(place)
        raise Exit


def train(
    config: ConfigArgument,
    ledger: LedgerFlag = None,
    run: OtherRunFlag = None,
    set_: SetFlag = None,
    check: Annotated[
        bool, Option("--check", help="First try one rollout and each judge, and stop if one fails.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Do what --check does, and stop there.")] = False,
    from_step: Annotated[int | None, Option(metavar="N", help="Go on from step N, on a new branch.")] = None,
    allow_import: AllowImportFlag = None,
    json: JsonFlag = False,
) -> None:
    """Train a model through the ledger. Resumes if the run exists."""
    from ...ledger import Ledger
    from ...trainers.config import read_config, with_launcher_world_size
    from ...trainers.distributed.trainer import DistributedTrainer
    from ...trainers.training import Training
    from ..render.progress import RunProgress, meter, stdout_to_stderr

    _follow_if_not_rank_0()
    allow_imports(allow_import, config.parent)
    read = with_launcher_world_size(read_config(config, config_overrides(set_, run)))
    with stdout_to_stderr(), Ledger.open(ledger) as opened:
        with meter("starting") as progress, closing(DistributedTrainer(read, opened, progress.describe)) as trainer:
            training = Training(opened, read, trainer, RunProgress(progress), from_step)
            result = training.dry_run() if dry_run else training.run(check=check)
        evaluations = [] if dry_run else opened.run(read.run).stats_by("step", split="eval")
    if dry_run:
        return say_json(result) if json else say("The check passed. Nothing was trained or recorded.")
    result["held_out"] = [{name: row[name] for name in ("step", "mean_reward", "rubric_scores")} for row in evaluations]
    if json:
        return say_json(result)
    say(f"Run {result['run']} is at step {result['step']}, with weights {result['weights_sha256']}.")
    if evaluations:
        ends = [evaluations[0], *evaluations[1:][-1:]]
        results = (
            f"{reports.held_out(row['mean_reward'], row['rubric_scores'])} at step {row['step']}" for row in ends
        )
        say(f"Held-out reward: {', '.join(results)}.")
    say(f"Checkpoint: {result['checkpoint']}")
    say(f"Next: rubricdb stats --by step{flags_to_repeat(ledger, read.run)}")


def evaluate(
    config: ConfigArgument,
    checkpoint: Annotated[
        int | None, Option(metavar="N", help="The step. Default: the newest. 0 is untrained.")
    ] = None,
    ledger: LedgerFlag = None,
    run: OtherRunFlag = None,
    set_: SetFlag = None,
    json: JsonFlag = False,
) -> None:
    """Evaluate a checkpoint on the held-out tasks, and check that it still meets the rubrics that have retired."""
    from ...ledger import Ledger
    from ...schemas.errors import BadInput, RunStopped
    from ...trainers.config import read_config
    from ...trainers.evaluating import CheckpointEvaluation
    from ...trainers.placement import placement_from_launcher
    from ..render.progress import RunProgress, meter, stdout_to_stderr

    if placement_from_launcher():
        raise BadInput("evaluate runs in one process. Start it without a launcher.")
    read = read_config(config, config_overrides(set_, run))
    with stdout_to_stderr(), Ledger.open(ledger, create=False) as opened, meter("evaluating") as progress:
        result = CheckpointEvaluation(opened, read, checkpoint, RunProgress(progress)).run()
    problems = Counter(result.pop("problems"))
    result["warnings"] = [f"{n} calls failed: {cause}" for cause, n in problems.most_common(3)] + [
        f"{row['id']} retired at step {row['retired_at_step']}, and now passes {percent(row['pass_rate'])} "
        f"({row['passed']} of {row['passed'] + row['failed']}), below {100 * row['threshold']:g}%."
        for row in result["retention"]
        if row["retained"] is False
    ]
    if problems and not result["rollouts"] and all(row["retained"] is None for row in result["retention"]):
        raise RunStopped(f"Nothing could be evaluated. {result['warnings'][0]}")
    say_json(result) if json else reports.checkup(result)
    for warning in result["warnings"]:
        note(f"Warning: {warning}")


def retrain(
    config: ConfigArgument,
    to: Annotated[Path, Option(metavar="DIR", help="A new folder for the weights.")],
    ledger: LedgerFlag = None,
    run: OtherRunFlag = None,
    set_: SetFlag = None,
    json: JsonFlag = False,
) -> None:
    """Train again from a run's recorded batches alone, with no rollout and no judge. The ledger is only read."""
    from ...ledger import Ledger
    from ...trainers.config import read_config
    from ...trainers.retraining import retrain as train_again
    from ..render.progress import RunProgress, meter, stdout_to_stderr

    _follow_if_not_rank_0()
    overrides = config_overrides(set_, run)
    read = read_config(config, overrides)
    with stdout_to_stderr(), Ledger.open(ledger, create=False) as opened, meter("retraining") as progress:
        result = train_again(opened, read, overrides, to.expanduser(), RunProgress(progress))
    if json:
        return say_json(result)
    say(f"Run {result['run']} was trained again up to step {result['step']}, with weights {result['weights_sha256']}.")
    steps = [str(row["step"]) for row in result["compared"] if row["matches"] == result["matches"]]
    if result["matches"]:
        say(f"They equal the run's, bit for bit, at each step that had a checkpoint: {', '.join(steps)}.")
    elif steps:
        say(f"They differ from the run's at step {steps[0]}. Other settings, ranks or hardware, or a GPU, can do that.")
    say(f"Saved in {result['checkpoint']}")
