"""The loop of `rubricdb simulate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...importers.tasks.pool_file import first_pool
from ...ledger.ledger import Ledger, drive_plan
from ...ledger.orchestrator.plan import Plan
from ...ledger.orchestrator.user_code import import_own_parts
from ...ledger.rules.recipes import resolve_settings
from ...schemas.dotted import flatten
from ...schemas.errors import BadInput
from ...schemas.parts import PART_KINDS
from ...schemas.settings import DEFAULT_RECIPE, Settings
from ..observer import Observer
from .faults import JUDGE, WATCHED_SHARE, Faults
from .judge import SimulatedJudge
from .policy import SimulatedPolicy
from .reflector import SimulatedReflector
from .supplies import supplies
from .world import World

_SIMULATED = {"simulator": {}, "reflector": {}, "judges": {JUDGE: {"function": "simulated"}}}
_OF_THE_RECIPE = (*PART_KINDS, "judging", "teacher")
_NEEDS_A_REAL_RUN = ("model", "tasks", "env", "envs", "judges", "reflector.catalogue", "reflector.judge", "typer")


def _watching(kept: Mapping[str, Any], layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The setting that watches retired rubrics, if a planted relapse would go unseen without it."""
    given = {name: value for layer in layers for name, value in flatten(layer).items()}
    faults = given.get("simulator.faults")
    is_arise = given.get("recipe", DEFAULT_RECIPE) == DEFAULT_RECIPE
    is_needed = not kept and is_arise and isinstance(faults, list) and "relapse" in faults
    return {"lifecycle.watch_retired": WATCHED_SHARE} if is_needed else {}


def _settings(recorded: Settings | None, layers: Sequence[Mapping[str, Any]]) -> Settings:
    """The run's settings. A resumed run keeps what is not given again, and another recipe brings its own parts."""
    for name in (name for layer in layers for name in flatten(layer)):
        if any(name == real or name.startswith(f"{real}.") for real in _NEEDS_A_REAL_RUN):
            raise BadInput(f"{name} is a setting of real runs, and means nothing to the simulator.")
    kept = recorded.model_dump() if recorded and recorded.simulator else {}
    if any(layer.get("recipe", kept.get("recipe")) != kept.get("recipe") for layer in layers):
        kept = {name: value for name, value in kept.items() if name not in _OF_THE_RECIPE}
    settings = resolve_settings(_SIMULATED, kept, _watching(kept, layers), *layers, simulated=True)
    late = set()
    if recorded and recorded.simulator and settings.simulator:
        late = set(settings.simulator.faults) - set(recorded.simulator.faults)
    if late:
        raise BadInput(f"The fault {min(late)!r} follows a script from step 1, so plant it in a new run, with --run.")
    given = {value for layer in layers for value in flatten(layer).values() if isinstance(value, str)}
    import_own_parts(settings, Path.cwd(), only=given)
    return settings


def simulate(ledger: Ledger, run: str, layers: Sequence[Mapping[str, Any]], observer: Observer) -> int:
    """Starts or resumes a simulated run, and returns the step that it has reached."""
    settings = _settings(ledger.settings(run), layers)
    assert settings.simulator and settings.reflector
    world = World(settings.seed, settings.simulator.tasks)
    policy = SimulatedPolicy(world)
    faults = Faults(settings)
    made_up = supplies(world, settings)
    given = first_pool(settings, Path.cwd())
    plan = Plan(
        run=run,
        source="simulate",
        settings=settings,
        policy=faults.policy(policy),
        scorer=policy.score,
        judges={JUDGE: faults.judge(SimulatedJudge(world, settings.seed, settings.simulator))},
        reflector=SimulatedReflector(world.pairs, settings.reflector.min_share),
        tasks=made_up.tasks,
        rubrics=list({pair.full_id: pair for pair in (*made_up.rubrics, *given.rubrics, *faults.rubrics)}.values()),
        skills=given.skills or made_up.skills,
    )
    driver = drive_plan(ledger, plan)
    if driver.resume_checkpoint and driver.resume_checkpoint.state:
        policy.load(driver.resume_checkpoint.state)
    observer.started(driver.step, settings.steps)
    faults.after_step(ledger.run(run), driver.step)
    for batch in driver.batches(include_empty=True):
        policy.learn(batch, (batch.settings.simulator or settings.simulator).lr)
        observer.stepped(driver.finish_step(state=policy.state()), None)
        faults.after_step(ledger.run(run), driver.step)
    return driver.step
