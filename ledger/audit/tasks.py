"""Where a task came from, and why it was picked."""

from collections import defaultdict

from ...schemas.decisions import BatchSelected, TaskPoolReplaced
from ...schemas.facts import Task
from ..projections.views import live
from ..reports.figures import counted
from ..reports.pool import positioned_events
from ..reports.scope import Scope
from .commands import command
from .explanation import DecisionEntry, Explanation
from .groups import entry, selection
from .wording import figure

_LONGEST_PROMPT = 300


def _pool_entries(pools: list[TaskPoolReplaced], id_: str) -> tuple[list[DecisionEntry], bool]:
    """When the task joined or left a pool of tasks, and whether it is in one now."""
    entries = []
    is_in = defaultdict(bool)
    for pool in pools:
        joins = id_ in pool.tasks
        if joins != is_in[pool.split, pool.role]:
            is_in[pool.split, pool.role] = joins
            name = pool.split if pool.role == "policy" else pool.role
            description = f"{'to' if joins else 'from'} the {name} pool: {pool.cause}"
            entries.append(entry(pool, "add" if joins else "retire", description, {"split": pool.split}))
    return entries, any(is_in.values())


def _picks(scope: Scope, id_: str) -> list[DecisionEntry]:
    steps = f"SELECT step FROM {live('batches', scope.in_steps)} WHERE list_contains(tasks, $id)"
    entries = []
    slots_before = defaultdict(int)
    for _, batch in positioned_events(scope, [BatchSelected], lambda _: f"step IN ({steps})", id=id_):
        for slot in (slot for slot, task in enumerate(batch.tasks) if task == id_):
            entries.append(selection(batch, slot, f"as group {batch.step}-{slots_before[batch.step] + slot:04d}"))
        slots_before[batch.step] += len(batch.tasks)
    return entries


def _start_of(prompt: str) -> str:
    more = len(prompt) - _LONGEST_PROMPT
    return f"{prompt[:_LONGEST_PROMPT]}… ({more:,} more characters are in the table tasks)" if more > 0 else prompt


def explain_task(scope: Scope, id_: str) -> Explanation | None:
    found = positioned_events(scope, [Task], lambda _: "id = $id", id=id_)
    (tried,) = scope.rows(
        f"""SELECT count(*) AS rollouts, round(avg(reward), 12) AS mean_reward
        FROM {live("rollouts", f"{scope.in_steps} AND task = $id")}""",
        id=id_,
    )
    if not found and not tried["rollouts"]:
        return None
    task = found[-1][1] if found else Task(id=id_)
    picks = _picks(scope, id_)
    picked = f"was picked {counted(len(picks), 'time')}" if scope.run["driven"] else "was picked by no sampler of ours"
    pooled, is_in_a_pool = _pool_entries([pool for _, pool in positioned_events(scope, [TaskPoolReplaced])], id_)
    written = f" The Generator wrote it in rollout {task.parent}." if task.parent else ""
    return Explanation(
        id=id_,
        kind="task",
        run=scope.name,
        status="active" if is_in_a_pool or not scope.run["driven"] else "retired",
        text=_start_of(task.prompt),
        steps=scope.steps,
        decisions=sorted([*picks, *pooled], key=lambda one: one.step),
        simulated=scope.run["simulated"],
        details=task.model_dump(include={"types", "environment", "parent"}) | tried,
        headline=f"The task {id_} {picked}.{written}",
        lines=[
            f"It has {counted(tried['rollouts'], 'rollout')}, with a mean reward of {figure(tried['mean_reward'])}."
        ],
        next=command("rollouts", task=id_) if tried["rollouts"] else command("priorities"),
    )
