"""Where a task came from, and why it was picked."""

from collections import defaultdict

from ...schemas.decisions import BatchSelected, TaskPoolReplaced
from ...schemas.facts import Task
from ..projections.views import live
from ..reports.pool import positioned_events
from ..reports.scope import Scope
from .explanation import Explanation, Moment
from .groups import moment, selection

_LONGEST_PROMPT = 300


def _pool_moments(pools: list[TaskPoolReplaced], id_: str) -> tuple[list[Moment], bool]:
    moments, is_in = [], defaultdict(bool)
    for pool in pools:
        if (id_ in pool.tasks) != is_in[pool.split, pool.role]:
            is_in[pool.split, pool.role] = joins = id_ in pool.tasks
            name = pool.split if pool.role == "policy" else pool.role
            told = f"{'to' if joins else 'from'} the {name} pool: {pool.cause}"
            moments.append(moment(pool, "add" if joins else "retire", told, {"split": pool.split}))
    return moments, any(is_in.values())


def _picks(scope: Scope, id_: str) -> list[Moment]:
    steps = f"SELECT step FROM {live('batches', scope.in_steps)} WHERE list_contains(tasks, $id)"
    moments, slots_before = [], defaultdict(int)
    for _, batch in positioned_events(scope, [BatchSelected], lambda _: f"step IN ({steps})", id=id_):
        for slot in (slot for slot, task in enumerate(batch.tasks) if task == id_):
            moments.append(selection(batch, slot, f"as group {batch.step}-{slots_before[batch.step] + slot:04d}"))
        slots_before[batch.step] += len(batch.tasks)
    return moments


def explain_task(scope: Scope, id_: str) -> Explanation | None:
    if not (found := positioned_events(scope, [Task], lambda _: "id = $id", id=id_)):
        return None
    task, picks = found[-1][1], _picks(scope, id_)
    pooled, is_in_a_pool = _pool_moments([pool for _, pool in positioned_events(scope, [TaskPoolReplaced])], id_)
    written = f" The Generator wrote it in rollout {task.parent}." if task.parent else ""
    return Explanation(
        id=id_,
        kind="task",
        run=scope.name,
        status="active" if is_in_a_pool or not scope.run["driven"] else "retired",
        text=task.prompt[:_LONGEST_PROMPT] + "…" * (len(task.prompt) > _LONGEST_PROMPT),
        steps=scope.steps,
        decisions=sorted([*picks, *pooled], key=lambda one: one.step),
        simulated=scope.run["simulated"],
        details=task.model_dump(include={"types", "environment", "parent"}),
        headline=f"The task {id_} was picked {len(picks)} time{'s' * (len(picks) != 1)}.{written}",
    )
