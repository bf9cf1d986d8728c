"""The one loop that every recipe shares: from the record alone, what does the step still lack?"""

from collections.abc import Iterable

from ...schemas.decisions import AdvantagesAssigned, BatchSelected, RubricDecided
from ...schemas.event import Event
from ...schemas.settings import Settings
from .needs import Decisions, Judging, Need, Proposals, Rollouts, WantedJudging, WantedRollout
from .parts import parts_of
from .view import OpenStep, Pool, RubricKey, RunView

CLOSING_PHASE = "finish"
DECIDING_PHASES = ("select", "gate", "advantages", CLOSING_PHASE)


def before_training(view: RunView) -> Need | None:
    """None once the open step's batch is ready for the trainer."""
    step = view.open_step
    if step is None:
        return Decisions("select", view.finished_steps + 1, _selection(view))
    if step.advantages is not None:
        return None
    if rollouts := _missing_rollouts(view, step):
        return Rollouts(rollouts)
    if not step.gates:
        if judging := _missing_judging(view, step):
            return Judging(judging)
        if gates := parts_of(step.settings).gate.decide(view, step):
            return Decisions("gate", step.number, list(gates))
    return Decisions("advantages", step.number, [_advantages(view, step)])


def after_training(view: RunView, step: OpenStep) -> Proposals | Decisions:
    wanted = parts_of(step.settings).lifecycle.wanted(view, step)
    return Proposals(wanted) if wanted else closing(view, step)


def closing(view: RunView, step: OpenStep) -> Decisions:
    parts = parts_of(step.settings)
    events = parts.lifecycle.decide(view, step)
    retired = {event.rubric for event in events if isinstance(event, RubricDecided) and event.action == "retire"}
    events += parts.sampler.close(view, step, retired, policy_version_after(step))
    return Decisions(CLOSING_PHASE, step.number, events)


def policy_version_after(step: OpenStep) -> int:
    return step.batch.policy_version + bool(step.advantages and step.advantages.rollouts)


def rubrics_to_judge(pool: Pool, settings: Settings, tasks: Iterable[str]) -> list[RubricKey]:
    owners = {None, *tasks}
    return [rubric.key for rubric in pool.active_rubrics() if rubric.wording.task in owners and settings.judges]


def rubrics_of_task(pool: Pool, rubrics: Iterable[RubricKey], task: str) -> list[RubricKey]:
    return [key for key in rubrics if pool.wordings[key].task in (None, task)]


def _selection(view: RunView) -> list[Event]:
    parts = parts_of(view.settings)
    picks, evidence = parts.sampler.select(view)
    tasks = [pick.task for pick in picks]
    rubrics = rubrics_to_judge(view.pool, view.settings, tasks)
    batch = BatchSelected(
        actor=parts.sampler.actor,
        tasks=tasks,
        paths=[pick.path for pick in picks],
        probabilities=[pick.probability for pick in picks],
        group_size=view.settings.rollout.group,
        policy_version=view.policy_version,
        rubrics=[id_ for id_, _ in rubrics],
        rubric_versions=[version for _, version in rubrics],
        evidence=evidence,
    )
    return [batch, *parts.guidance.choose(view)]


def _missing_rollouts(view: RunView, step: OpenStep) -> list[WantedRollout]:
    made = view.attempts(step.number)
    missing = []
    for group in step.groups:
        for rollout in (rollout for rollout in group.rollouts if rollout not in made):
            shown = (chosen for chosen in step.guidance if chosen.rollouts is None or rollout in chosen.rollouts)
            missing.append(WantedRollout(rollout, group.id, group.task, next(shown, None)))
    return missing


def _missing_judging(view: RunView, step: OpenStep) -> list[WantedJudging]:
    attempts, diagnosed = view.attempts(step.number), view.diagnosed(step.number)
    reflects = step.settings.reflector is not None and parts_of(step.settings).lifecycle.reads_diagnoses
    missing = []
    for group in step.groups:
        rubrics = rubrics_of_task(view.pool, step.rubrics, group.task)
        # A rollout that its environment broke off says nothing about the policy.
        for rollout in (rollout for rollout in group.rollouts if attempts[rollout].error is None):
            unjudged = [key for key in rubrics if not view.is_judged(step.number, rollout, key)]
            diagnose = reflects and rollout not in diagnosed
            if unjudged or diagnose:
                missing.append(WantedJudging(rollout, unjudged, diagnose))
    return missing


def _advantages(view: RunView, step: OpenStep) -> AdvantagesAssigned:
    parts = parts_of(step.settings)
    attempts, outcomes = view.attempts(step.number), view.outcomes(step.number)
    dropped = {gate.group for gate in step.gates if gate.action == "drop"}
    rollouts: list[str] = []
    rewards: list[float] = []
    advantages: list[float] = []
    for group in step.groups:
        scored = {id_: reward for id_ in group.rollouts if (reward := attempts[id_].reward) is not None}
        if scored and group.id not in dropped:
            shaped = parts.reward.shape(list(scored.values()), [attempts[id_].generated_tokens for id_ in scored])
            rollouts += scored
            rewards += shaped
            advantages += parts.advantage.assign(shaped, [outcomes.get(id_, {}) for id_ in scored], step.rubrics)
    return AdvantagesAssigned(actor=parts.advantage.actor, rollouts=rollouts, rewards=rewards, advantages=advantages)
