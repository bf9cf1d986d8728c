"""Held-out tasks: shown only what the policy picks for itself, judged on the pool, and read by no rule."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ....schemas.event import Event
from ....schemas.facts import Rollout, Verdict
from ...log.keys import step_key
from ...projections.database import Database
from ...projections.lineage import current_lineage
from ...projections.state import RunState
from ...projections.views import counted_verdicts
from ...reports.rubric_scores import RubricScores, rubric_scores
from ...rules.needs import WantedJudging, WantedRollout
from ...rules.parts import Parts
from ...rules.step import rubrics_of_task, rubrics_to_judge
from ...rules.values import groups_of
from ..model_calls import Calls

EVAL_PHASE = "eval"


class Evaluation(NamedTuple):
    step: int
    rollouts: int
    mean_reward: float | None
    problems: list[str]  # Why rollouts were broken off, and why judges failed.
    rubric_scores: RubricScores | None = None


def mean_reward(rewards: Sequence[float | None]) -> float | None:
    scored = [reward for reward in rewards if reward is not None]
    return math.fsum(reward / len(scored) for reward in scored) if scored else None


def held_out_facts(state: RunState, calls: Calls) -> list[Event]:
    step, tasks = state.finished_steps, state.task_pools["eval"]
    groups = groups_of(f"eval-{step}", tasks, state.settings.eval.samples)
    guidance = Parts(state.settings).guidance
    scored = calls.score(scores, "eval") if (scores := guidance.scores_to_evaluate(state, tasks)) else []
    shown = {one.task: guidance.in_evaluation(state, one) for one in scored}
    wanted = [WantedRollout(id_, g.id, g.task, shown.get(g.task)) for g in groups for id_ in g.rollouts]
    rollouts = {rollout.id: rollout for rollout in calls.roll_out(wanted, step, "eval", state.settings)}
    rubrics = rubrics_to_judge(state.pool, state.settings, tasks)
    judging = [
        WantedJudging(id_, own, diagnose=False)
        for id_, rollout in rollouts.items()
        if rollout.error is None and (own := rubrics_of_task(state.pool, rubrics, rollout.task))
    ]
    return [*scored, *rollouts.values(), *calls.judge(judging, rollouts, state.settings)]


def read_evaluation(database: Database, run: str, step: int) -> Evaluation | None:
    with database.exclusive():
        lineage = current_lineage(database, run)
    keys = (step_key(run, n, step, EVAL_PHASE) for n in range(lineage.branch + 1) if lineage.holds(n, step))
    commit = next(filter(None, map(database.log.chain.number_of, keys)), None)
    if commit is None:
        return None
    tables = {block.event_type: block.table for block in database.log.blocks(commit)}
    rewards, errors = (tables[Rollout][name].to_pylist() for name in ("reward", "error"))
    errors += tables[Verdict]["cause"].to_pylist() if Verdict in tables else []
    with database.exclusive():
        where = f"run = $run AND commit = {commit:d}"
        rows = partial(database.rows, parameters={"run": run})
        scores = rubric_scores(rows, counted_verdicts(where, "run = $run"), where).get(None)
    return Evaluation(step, len(rewards), mean_reward(rewards), [error for error in errors if error], scores)
