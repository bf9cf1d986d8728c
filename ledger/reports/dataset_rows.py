"""The rollouts that a dataset is made from, each with its task and the score that ranks it."""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from ...schemas.facts import Rollout, Task
from ..log.blocks import from_row, to_events
from ..log.reading import with_bulk_fields
from ..projections.views import live
from .filters import Selection
from .scope import Scope

_ROLLOUTS_AT_ONCE = 2000
_READ = ("details", "guidance", "messages", "tools")
_SHARE_PASSED = "passed / nullif(passed + failed, 0)"


class Scored(NamedTuple):
    rollout: Rollout  # Without its tokens.
    task: Task
    score: float | None


def is_trained(scope: Scope) -> bool:
    """Whether the run's other splits are held out from something. A benchmark's log has only `eval`, and is not."""
    training = live("rollouts", "run = $run AND split = 'train'")
    return scope.run["driven"] or bool(scope.rows(f"SELECT 1 FROM {training} LIMIT 1"))


def with_causes(chosen: Selection, *, training_only: bool) -> Selection:
    """Adds the column `left_out`: why a rollout is of no use, as far as that shows without its transcript."""
    cause = f"""CASE WHEN {training_only} AND split != 'train' THEN 'held_out'
        WHEN role != 'policy' THEN 'other_role' WHEN error IS NOT NULL THEN 'broken' END"""
    return Selection(f"(SELECT *, {cause} AS left_out FROM {chosen.sql})", chosen.parameters)


def count_left_out(scope: Scope, chosen: Selection) -> dict[str, int]:
    query = f"SELECT left_out, count(*) AS n FROM {chosen.sql} WHERE left_out IS NOT NULL GROUP BY ALL ORDER BY ALL"
    return {row["left_out"]: row["n"] for row in scope.rows(query, **chosen.parameters)}


def has_rewards(scope: Scope, chosen: Selection) -> bool:
    query = f"SELECT 1 FROM {chosen.sql} WHERE left_out IS NULL AND reward IS NOT NULL LIMIT 1"
    return bool(scope.rows(query, **chosen.parameters))


def _tasks(scope: Scope, ids: list[str]) -> dict[str, Task]:
    tasks = live("tasks", f"{scope.known} AND id IN (SELECT unnest($ids::VARCHAR[]))")
    newest = "row_number() OVER (PARTITION BY id ORDER BY commit DESC, row DESC) = 1"
    rows = scope.rows(f"SELECT id, prompt, messages FROM {tasks} QUALIFY {newest}", ids=ids)
    return {id_: Task(id=id_) for id_ in ids} | {row["id"]: from_row(Task, row) for row in rows}


def scored_rollouts(scope: Scope, chosen: Selection, *, by_reward: bool) -> Iterator[Scored]:
    """The rollouts that are not left out, oldest first, a few megabytes at a time. A group of one is no group."""
    score = "reward" if by_reward else _SHARE_PASSED
    groups = f"""SELECT "group", step, split, true AS has_several FROM {live("rollouts", scope.known)}
        GROUP BY "group", step, split HAVING count(*) > 1"""
    batches = scope.database.batches(
        f"""SELECT commit, row, id, task, if(has_several, "group", NULL) AS "group", step, split, prompt_messages,
            skills, {score} AS score
        FROM {chosen.sql} LEFT JOIN ({groups}) USING ("group", step, split)
        WHERE left_out IS NULL ORDER BY commit, row""",
        {"run": scope.name, "split": scope.split, **chosen.parameters},
    )
    for batch in batches:
        for start in range(0, len(batch), _ROLLOUTS_AT_ONCE):
            rows = pa.table(batch.slice(start, _ROLLOUTS_AT_ONCE))
            tasks = _tasks(scope, rows["task"].unique().to_pylist())
            for table in with_bulk_fields(scope.database.log, Rollout, rows, _READ):
                for rollout, value in zip(to_events(Rollout, table), table["score"].to_pylist(), strict=True):
                    yield Scored(rollout, tasks[rollout.task], value)
