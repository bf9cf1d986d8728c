"""The tasks that a run has played most, and those that VADE's sampler favours."""

from collections import defaultdict
from itertools import groupby
from typing import TypedDict

import numpy as np

from ...schemas.parts import LengthReward, OverlongReward, TaskReward, VadeSampler
from ...schemas.settings import Settings
from ...schemas.values import UNTYPED
from ..projections.views import live, task_types
from ..rules.samplers.adaptive import promise
from ..rules.samplers.vade import Counts, after_steps
from .paging import Page
from .scope import Scope
from .settings import settings_by_step

_LONGEST_PROMPT = 200
_SHAPES_THE_ENVIRONMENTS = (TaskReward, LengthReward, OverlongReward)


class PlayedTask(TypedDict):
    task: str
    prompt: str | None
    groups: int
    rollouts: int
    mean_reward: float | None  # The environment's.
    last_step: int


class FavouriteTask(TypedDict):
    task: str
    prompt: str | None
    successes: float
    failures: float
    success_rate: float  # The mean of the Beta distribution that the sampler draws from.
    priority: float  # What the sampler would rank it by, had it drawn that mean.


class Favourites(TypedDict):
    tasks: list[FavouriteTask]
    unknown_groups: int  # Dropped groups whose rewards the sampler saw, but which are not recorded.


def _prompts(scope: Scope) -> str:
    return f"""(SELECT id AS task, left(arg_max(prompt, (commit, row)), {_LONGEST_PROMPT}) AS prompt
        FROM {live("tasks", scope.known)} GROUP BY id)"""


def _played(scope: Scope, task_type: str | None, text: str) -> str:
    typed = f"LEFT JOIN {task_types(scope.known)} USING (task) WHERE coalesce(task_type, '{UNTYPED}') = $task_type"
    with_text = "contains(lower(concat_ws(' ', task, prompt)), lower($text))" if text else "true"
    return f"""(FROM (
        SELECT task, count(DISTINCT (step, "group")) AS groups, count(*) AS rollouts,
            round(avg(reward), 12) AS mean_reward, max(step) AS last_step
        FROM {live("rollouts", scope.in_split)} {typed if task_type else ""} GROUP BY task
    ) LEFT JOIN {_prompts(scope)} USING (task) WHERE {with_text})"""


def count_played_tasks(scope: Scope, task_type: str | None, text: str) -> int:
    query = f"SELECT count(*) AS tasks FROM {_played(scope, task_type, text)}"
    return scope.rows(query, task_type=task_type, text=text)[0]["tasks"]


def played_tasks(scope: Scope, task_type: str | None, text: str, page: Page) -> list[PlayedTask]:
    """A page of the played tasks of a type, with `text` in their id or prompt. By default, the most played first."""
    order = page.order_by(PlayedTask.__annotations__, "rollouts DESC, task")
    return scope.rows(f"FROM {_played(scope, task_type, text)} {order} {page.limit}", task_type=task_type, text=text)


def _earned(scope: Scope) -> str:
    """SQL for what rollouts earned, as recorded with their advantages or, in a dropped group, by the gate."""
    assigned = f"SELECT unnest(rollouts) AS id, unnest(rewards) AS reward FROM {live('advantages', scope.in_steps)}"
    return f"""(
        SELECT step, task, earned.reward FROM ({assigned}) earned JOIN {live("rollouts", scope.in_split)} USING (id)
        UNION ALL SELECT step, task, unnest(try_cast(evidence->'rewards' AS DOUBLE[]))
        FROM {live("gates", scope.in_steps)} WHERE action = 'drop')"""


def _gains(scope: Scope, source: str, steps: list[int]) -> dict[int, dict[str, Counts]]:
    """Each task's successes and failures in each of these steps."""
    gains: dict[int, dict[str, Counts]] = defaultdict(dict)
    if steps:
        query = f"""SELECT step, task, count(*) FILTER (reward > 0) AS successes,
                count(*) FILTER (reward <= 0) AS failures
            FROM {source} WHERE reward IS NOT NULL AND step IN (SELECT unnest($steps)) GROUP BY ALL"""
        for row in scope.rows(query, steps=steps):
            gains[row["step"]][row["task"]] = row["successes"], row["failures"]
    return gains


def _unknown_groups(scope: Scope, steps: list[int]) -> int:
    query = f"""SELECT count(*) AS groups FROM {live("gates", scope.in_steps)}
        WHERE action = 'drop' AND cause IS DISTINCT FROM 'no rewards' AND (evidence->'rewards') IS NULL
            AND step IN (SELECT unnest($steps::BIGINT[]))"""
    return scope.rows(query, steps=steps)[0]["groups"]


def _vade_counts(scope: Scope) -> tuple[dict[str, Counts], int]:
    """What the sampler remembers after the scope's last step, and how many groups that has to leave out."""
    finished = {step: own for step, own in settings_by_step(scope).items() if step <= scope.last_step}
    sampled: dict[int, Settings] = {step: own for step, own in finished.items() if isinstance(own.sampler, VadeSampler)}
    plain = [step for step, own in sampled.items() if isinstance(own.reward, _SHAPES_THE_ENVIRONMENTS)]
    others = sorted(sampled.keys() - set(plain))
    gains = _gains(scope, live("rollouts", scope.in_split), plain) | _gains(scope, _earned(scope), others)
    counts: dict[str, Counts] = {}
    for sampler, steps in groupby(sampled, key=lambda step: sampled[step].sampler):
        assert isinstance(sampler, VadeSampler)
        counts = after_steps(counts, [gains.get(step, {}) for step in steps], sampler)
    return counts, _unknown_groups(scope, others)


def vade_favourites(scope: Scope, sampler: VadeSampler) -> Favourites:
    """Every task of the training pool as VADE's sampler sees it after the scope's last step, most favoured first."""
    counts, unknown_groups = _vade_counts(scope)
    pools = live("task_pools", f"{scope.known} AND split = 'train' AND role IS DISTINCT FROM 'generator'")
    pool = f"SELECT unnest(tasks) AS task FROM (FROM {pools} ORDER BY commit DESC LIMIT 1)"
    rows = scope.rows(f"FROM ({pool}) LEFT JOIN {_prompts(scope)} USING (task)")
    held = np.array([counts.get(row["task"], (0.0, 0.0)) for row in rows], dtype=float).reshape(-1, 2)
    posterior = held + sampler.prior
    rates = posterior[:, 0] / posterior.sum(axis=1)
    figures = np.column_stack([held, rates, promise(rates)]).tolist()
    for row, own in zip(rows, figures, strict=True):
        row |= zip(("successes", "failures", "success_rate", "priority"), own, strict=True)
    return {"tasks": sorted(rows, key=lambda row: (-row["priority"], row["task"])), "unknown_groups": unknown_groups}
