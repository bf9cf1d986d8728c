"""Before training, a typer gives types to the training tasks that came without."""

import logging
from collections.abc import Callable

from ...schemas.errors import RunStopped
from ...schemas.event import Event
from .lease import Lease
from .model_calls import ModelCalls
from .plan import Plan

logger = logging.getLogger("rubricdb")

_TASKS_PER_COMMIT = 256


def type_tasks(lease: Lease, plan: Plan, on_phase: Callable[[str], None]) -> None:
    """Records types for the untyped tasks. One that the typer fails on is tried again at the next resume."""
    if plan.typer is None or plan.settings.typer is None:
        return
    state = lease.state
    judge = plan.settings.typer.judge
    untyped = (state.tasks[id_] for id_, given in plan.tasks.tasks.items() if not given.types)
    wanted = [task for task in untyped if task.typed_by != plan.typer.label]
    limit = plan.settings.judges[judge].error_limit
    causes: list[str] = []
    for start in range(0, len(wanted), _TASKS_PER_COMMIT):
        on_phase(f"typing tasks: {start} of {len(wanted)} done")
        events: list[Event] = []
        for task, calls, error in ModelCalls(plan, state).type_tasks(wanted[start : start + _TASKS_PER_COMMIT]):
            events += [*calls] if error else [task, *calls]
            causes += [error] if error else []
        if events:
            lease.commit(state.finished_steps, "types", events)
        if len(causes) > limit * len(plan.tasks.tasks):
            raise RunStopped(
                f"The typer failed on {len(causes)} of {len(plan.tasks.tasks)} tasks, above "
                f"judges.{judge}.max_error_rate = {limit:g}. One cause: {causes[0]}. "
                "Once that is mended, the same command types those that are left."
            )
    if causes:
        logger.warning("The typer failed on %d tasks, which stay untyped. One cause: %s.", len(causes), causes[0])
