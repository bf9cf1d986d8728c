"""A driver's evaluation between steps. Held-out tasks are shown only what the policy picks for itself."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, takewhile
from typing import NamedTuple

from ....schemas.decisions import GuidanceChosen
from ....schemas.event import Event
from ....schemas.facts import Rollout
from ....schemas.values import DRIVER_ACTOR, VERIFIER_JUDGE
from ...log.blocks import to_events
from ...log.keys import step_key
from ...projections.database import Database
from ...projections.lineage import current_lineage
from ...projections.state import RunState
from ...reports.evaluations import EvaluationRecords
from ...reports.rubric_scores import RubricScores
from ...rules.needs import WantedRollout
from ...rules.parts import Parts
from ...rules.step import rubrics_to_judge
from ...rules.values import groups_of
from ..lease import Lease
from ..model_calls import ModelCalls
from ..plan import Plan
from .completing import Trial, TrialRunner, missing_verdicts

_PHASE = "eval"


class Evaluation(NamedTuple):
    """How the weights after a step did on the held-out tasks."""

    step: int
    rollouts: int
    mean_reward: float | None
    problems: list[str]  # Why rollouts were broken off, and why judges failed.
    rubric_scores: RubricScores | None = None


def mean_reward(rewards: Sequence[float | None]) -> float | None:
    scored = [reward for reward in rewards if reward is not None]
    return math.fsum(reward / len(scored) for reward in scored) if scored else None


def read_evaluation(database: Database, plan: Plan, step: int) -> tuple[Evaluation, bool] | None:
    """A driver's evaluation of a step, if there is one, and whether nothing is left to try again."""
    commits = _commits(database, plan.run, step)
    if not commits:
        return None
    records = EvaluationRecords(database, plan.run, step, commits=commits)
    (first_tries,) = database.log.blocks(commits[0], only=Rollout)
    rollouts = records.latest_tries(first_tries.table["id"].to_pylist()).values()
    ids = [row["id"] for row in rollouts]
    verdicts = [row for row in records.verdicts(ids) if row["judge"] != VERIFIER_JUDGE]  # Nobody can be asked again.
    latest_causes = {(row["rollout"], row["rubric"]): row["cause"] for row in verdicts}  # Of any version.
    problems = list(filter(None, [*(row["error"] for row in rollouts), *latest_causes.values()]))
    reward = mean_reward([row["reward"] for row in rollouts])
    # A retry is committed before it is judged, and may have been stopped in between.
    unjudged = {row["id"] for row in rollouts if row["tries"] > 1} - {row["rollout"] for row in verdicts}
    is_complete = not problems and not (unjudged and plan.judges)
    return Evaluation(step, len(ids), reward, problems, records.rubric_scores(ids)), is_complete


def evaluate(database: Database, lease: Lease, plan: Plan, on_phase: Callable[[str], None]) -> None:
    """Evaluates the last finished step. If that was done before, only what failed then is tried again."""
    state = lease.state
    step = state.finished_steps
    commit = partial(lease.commit, step, _PHASE)
    commits = _commits(database, plan.run, step)
    if not commits:
        _evaluate_first(state, ModelCalls(plan, state, lease.let_go), commit)
        return
    first_tries = database.log.blocks(commits[0], bulk=True, only=Rollout)
    wanted = [_as_wanted(rollout) for block in first_tries for rollout in to_events(Rollout, block.table)]
    trial = Trial("eval", wanted, rubrics_to_judge(state.pool, state.settings, {one.task for one in wanted}))
    records = EvaluationRecords(database, plan.run, step, commits=commits)
    TrialRunner(plan, state, step, database.log, records, commit, on_phase).complete(trial)


def _commits(database: Database, run: str, step: int) -> list[int]:
    """The commits in which drivers evaluated the step, oldest first."""
    with database.snapshot():
        lineage = current_lineage(database, run)
    commits = []
    for branch in range(lineage.owner(step), lineage.branch + 1):
        keys = (step_key(run, branch, step, _PHASE, round_number) for round_number in count())
        commits += takewhile(bool, map(database.log.chain.number_of, keys))
    return commits


def _evaluate_first(state: RunState, calls: ModelCalls, commit: Callable[[Sequence[Event]], None]) -> None:
    """Makes one commit with every rollout's first try, which says from then on what the evaluation consists of."""
    step = state.finished_steps
    tasks = state.task_pools["eval"]
    guidance = Parts(state.settings).guidance
    wanted_scores = guidance.scores_to_evaluate(state, tasks)
    scores = calls.score(wanted_scores, "eval") if wanted_scores else []
    shown = {one.task: guidance.in_evaluation(state, one) for one in scores}
    groups = groups_of(f"eval-{step}", tasks, state.settings.eval.samples)
    wanted = [WantedRollout(id_, one.id, one.task, shown.get(one.task)) for one in groups for id_ in one.rollouts]
    rollouts, outage = calls.roll_out_until_an_outage(wanted, step, "eval", state.settings)
    rubrics = rubrics_to_judge(state.pool, state.settings, tasks)
    sound = {rollout.id: rollout for rollout in rollouts if rollout.error is None}
    judging = missing_verdicts(state.pool, rubrics, {id_: rollout.task for id_, rollout in sound.items()})
    commit([*scores, *rollouts, *calls.judge(judging, sound, state.settings)])
    if outage:
        raise outage


def _as_wanted(rollout: Rollout) -> WantedRollout:
    """What asks for this rollout again, with the guidance that it was shown."""
    shown = GuidanceChosen(
        actor=DRIVER_ACTOR,
        skills=rollout.skills,
        skill_versions=rollout.skill_versions,
        text=rollout.guidance or "",
        placement=rollout.placement or "system",
    )
    return WantedRollout(rollout.id, rollout.group or rollout.id, rollout.task, shown)
