"""The command that makes a run without a model."""

from typing import Annotated, Any

from typer import Option

from ..render.output import say, say_json, say_next
from .options import AllowImportFlag, JsonFlag, LedgerFlag, SetFlag, allow_imports, flags_to_repeat, setting_layers

_SIMULATION_LINES_EVERY = 10


def simulate(
    ledger: LedgerFlag = None,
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
    json: JsonFlag = False,
) -> None:
    """Run the real rules over a simulated policy and judge. A resumed run keeps the settings that are left out."""
    from ...ledger import Ledger
    from ...ledger.audit.commands import command
    from ...trainers.simulator.loop import simulate as run_simulation
    from ..render.progress import RunProgress, meter

    allow_imports(allow_import)
    flags: dict[str, Any] = {"recipe": recipe, "steps": steps, "seed": seed}
    flags |= {
        "rollout.batch": batch,
        "rollout.group": group,
        "simulator.tasks": tasks,
        "simulator.faults": plant or None,
    }
    layers = [{name: value for name, value in flags.items() if value is not None}, *setting_layers(set_)]
    with Ledger.open(ledger) as opened:
        with meter("simulating") as progress:
            step = run_simulation(opened, run, layers, RunProgress(progress, _SIMULATION_LINES_EVERY))
        decisions = opened.run(run).history("rubric")
    added, retired = (
        [row["subject"] for row in decisions if row["action"] == action and row["actor"] != "config"]
        for action in ("add", "retire")
    )
    if json:
        return say_json({"run": run, "step": step, "simulated": True, "added": len(added), "retired": len(retired)})
    say(f"Run {run} (simulated: no real model or judge) is at step {step}.")
    say(f"Rubrics: {len(added)} added, {len(retired)} retired.")
    after = command("audit") if plant else command("why", retired[0]) if retired else command("stats", by="step")
    say_next(after, flags_to_repeat(ledger, run))
