"""The one loop that every recipe shares: from the record alone, what does the step still lack?"""

import math
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, get_args

from ...schemas.decisions import AdvantagesAssigned, BatchSelected, RubricDecided
from ...schemas.errors import BadInput
from ...schemas.facts import Rubric
from ...schemas.settings import Settings
from .kinds import Draw, OpenStep, RunView
from .missing_work import unjudged, unplayed
from .needs import Decisions, Need, Phase
from .parts import Parts
from .values import Pool, RubricKey, groups_of

CLOSING_PHASE: Phase = "finish"
DECIDING_PHASES = get_args(Phase)


@dataclass(init=False)
class StepState(OpenStep):
    """An open step as the fold over events builds it. Parts are given it as an `OpenStep`."""

    gates_commit: int | None = None

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            settings=settings,
            parts=Parts(settings),
            batches=[],
            groups=[],
            wordings={},
            skills=[],
            scores={},
            guidance=[],
            drafts=set(),
            gates=[],
            advantages=None,
            proposals={},
        )

    def take_batch(self, batch: BatchSelected, pool: Pool) -> None:
        if not self.batches:
            self.skills = pool.active_skills()
        self.batches.append(batch)
        groups = groups_of(str(self.number), self.tasks, batch.group_size)
        self.groups = [group._replace(role=batch.role) for group in groups]
        self.take_rubrics(pool.wordings[key] for key in zip(batch.rubrics, batch.rubric_versions, strict=True))

    def take_rubrics(self, rubrics: Iterable[Rubric]) -> None:
        """Adds rubrics to judge on. One that the step has already stays at the version that it has."""
        for rubric in rubrics:
            held = self._rubrics_by_task.setdefault(rubric.task, [])
            if all(rubric.id != known.id for known in held):
                held.append(rubric)
                self.wordings[rubric.id, rubric.version] = rubric


def before_training(view: RunView) -> Need | None:
    """None once the open step's batch is ready for the trainer."""
    step = view.open_step
    if step is None:
        return _selection(view, None)
    parts, groups = step.parts, step.groups
    if step.advantages is not None:
        return parts.lifecycle.before_update(view, step)
    if not step.gates:
        reflects = step.settings.reflector is not None and parts.lifecycle.reads_diagnoses
        shown = step.guidance_by_rollout()
        if need := (
            parts.guidance.needs(view, step)
            or unplayed(view, step, groups, lambda _, rollout: shown.get(rollout))
            or parts.lifecycle.before_judging(view, step)
            or unjudged(view, step, groups, diagnose=reflects)
            or parts.reward.needs(view, step, groups)
            or parts.gate.needs(view, step)
        ):
            return need
        if parts.gate.wants_more(view, step):
            return _selection(view, step)
        if gates := parts.gate.decide(view, step):
            return Decisions("gate", step.number, list(gates))
    return Decisions("advantages", step.number, [_advantages(view, step)])


def after_training(view: RunView, step: OpenStep) -> Need:
    return step.parts.lifecycle.after_update(view, step) or closing(view, step)


def closing(view: RunView, step: OpenStep) -> Decisions:
    events = step.parts.lifecycle.decide(view, step)
    retired = {event.rubric for event in events if isinstance(event, RubricDecided) and event.action == "retire"}
    events += step.parts.sampler.close(view, step, retired, policy_version_after(step))
    return Decisions(CLOSING_PHASE, step.number, events)


def policy_version_after(step: OpenStep) -> int:
    return step.batch.policy_version + bool(step.advantages and step.advantages.rollouts)


def rubrics_to_judge(pool: Pool, settings: Settings, tasks: Iterable[str]) -> list[RubricKey]:
    owners = {None, *tasks}
    return [rubric.key for rubric in pool.active_rubrics() if rubric.wording.task in owners and settings.judges]


def rubrics_of_task(pool: Pool, rubrics: Iterable[RubricKey], task: str) -> list[RubricKey]:
    return [key for key in rubrics if pool.wordings[key].task in (None, task)]


def _selection(view: RunView, begun: OpenStep | None) -> Decisions:
    """A step's first tasks, or one more round of them."""
    settings = begun.settings if begun else view.settings
    parts, number = Parts(settings), view.finished_steps + 1
    turn = parts.lifecycle.turn(number)
    pool = view.task_pools["train" if turn.role == "policy" else turn.role]
    draw = Draw(pool, (turn.batch or settings.rollout.batch) * parts.gate.oversample, turn.role)
    picks, evidence = parts.sampler.select(
        view, draw._replace(refill=len(begun.batches), taken=begun.tasks) if begun else draw
    )
    if not picks or not {pick.task for pick in picks} <= set(pool):
        raise BadInput(f"The sampler {parts.sampler.actor} should pick at least one task, and only from draw.tasks.")
    if turn.role == "generator":  # A brief is no one task, so it can fill several places.
        picks = list(islice(cycle(picks), draw.size))
    tasks = [pick.task for pick in picks]
    rubrics = rubrics_to_judge(view.pool, settings, tasks) if turn.role == "policy" else []
    batch = BatchSelected(
        actor=parts.sampler.actor,
        step=number,
        tasks=tasks,
        paths=[pick.path for pick in picks],
        probabilities=[pick.probability for pick in picks],
        group_size=settings.rollout.group,
        policy_version=view.policy_version,
        rubrics=[id_ for id_, _ in rubrics],
        rubric_versions=[version for _, version in rubrics],
        role=turn.role,
        steps_in_role=turn.steps_in_role,
        refill=len(begun.batches) if begun else 0,
        evidence=evidence,
    )
    step = StepState(settings)
    for selected in (*(begun.batches if begun else ()), batch):
        step.take_batch(selected, view.pool)
    return Decisions("select", number, [batch, *parts.guidance.choose(view, step, step.groups[-len(tasks) :])])


def _one_each(rollouts: Sized, given: Iterable[float], kind: str) -> list[float]:
    """A user's part is checked before its answer is recorded, since that cannot be taken back."""
    values = list(map(float, given))
    if len(values) != len(rollouts) or not all(map(math.isfinite, values)):
        raise BadInput(
            f"The {kind} should give a finite number for each of {len(rollouts)} rollouts, not {values!r:.200}."
        )
    return values


def _advantages(view: RunView, step: OpenStep) -> AdvantagesAssigned:
    parts, attempts, outcomes = step.parts, view.attempts(step.number), view.outcomes(step.number)
    dropped = {gate.group for gate in step.gates if gate.action == "drop"}
    kept = [group for group in step.groups if group.id not in dropped]
    earned = parts.reward.earned(view, step, kept)
    fields: dict[str, list[Any]] = {"rollouts": [], "rewards": [], "advantages": []}
    for group in kept:
        if scored := [id_ for id_ in group.rollouts if id_ in earned]:
            lengths = [attempts[id_].generated_tokens for id_ in scored]
            shaped = _one_each(
                scored, parts.reward.shape([float(earned[id_].value) for id_ in scored], lengths), "reward"
            )
            fields["rollouts"] += scored
            fields["rewards"] += shaped
            verdicts = [outcomes.get(id_, {}) for id_ in scored]
            fields["advantages"] += _one_each(
                scored, parts.advantage.assign(shaped, verdicts, step.keys_of(group)), "advantage"
            )
    made_of = {id_: earning.parts for id_, earning in earned.items() if earning.parts}
    evidence = {"rewards": made_of} if made_of else {}
    return AdvantagesAssigned.model_validate(fields | {"actor": parts.advantage.actor, "evidence": evidence})
