from collections.abc import Mapping, Sequence
from typing import Any

from ...judges.catalogue import CatalogueReflector
from ...ledger.ledger import Ledger, drive_plan
from ...ledger.plan import Plan
from ...ledger.rules.recipes import resolve_settings
from ...schemas.dotted import flatten
from ...schemas.errors import BadInput
from ...schemas.parts import PART_KINDS
from ...schemas.settings import Settings
from ...schemas.task_rows import task_set
from ..observer import Observer
from .judge import SimulatedJudge
from .policy import SimulatedPolicy
from .world import World

_SIMULATED = {"simulator": {}, "reflector": {}, "judges": {"simulated": {"function": "simulated"}}}
_NEEDS_A_REAL_RUN = ("model", "tasks", "rubrics", "env", "judges", "reflector.catalogue", "reflector.judge", "typer")


def _settings(recorded: Settings | None, layers: Sequence[Mapping[str, Any]]) -> Settings:
    """A resumed run keeps what is not given again. Another recipe brings its own parts."""
    for name in (name for layer in layers for name in flatten(layer)):
        if any(name == real or name.startswith(f"{real}.") for real in _NEEDS_A_REAL_RUN):
            raise BadInput(f"{name} is a setting of real runs, and means nothing to the simulator.")
    kept = recorded.model_dump() if recorded and recorded.simulator else {}
    if any(layer.get("recipe", kept.get("recipe")) != kept.get("recipe") for layer in layers):
        kept = {name: value for name, value in kept.items() if name not in PART_KINDS}
    return resolve_settings(_SIMULATED, kept, *layers)


def simulate(ledger: Ledger, run: str, layers: Sequence[Mapping[str, Any]], observer: Observer) -> int:
    """Returns the step that the run has reached."""
    settings = _settings(ledger.settings(run), layers)
    assert settings.simulator and settings.reflector
    world = World(settings.seed, settings.simulator.tasks)
    policy = SimulatedPolicy(world)
    plan = Plan(
        run=run,
        source="simulate",
        settings=settings,
        tasks=task_set(world.tasks, "tasks"),
        policy=policy,
        judges={"simulated": SimulatedJudge(settings.seed, settings.simulator)},
        reflector=CatalogueReflector(world.pairs, settings.reflector.min_share),
    )
    driver = drive_plan(ledger, plan)
    if driver.resume_checkpoint and driver.resume_checkpoint.state:
        policy.load(driver.resume_checkpoint.state)
    observer.started(driver.step, settings.steps)
    for batch in driver.batches(include_empty=True):
        policy.learn(batch, (batch.settings.simulator or settings.simulator).lr)
        observer.stepped(driver.finish_step(state=policy.state()), None)
    return driver.step
