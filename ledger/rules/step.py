"""The step loop that every recipe shares: from a run's state alone, it says what the step lacks next."""

import math
from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import cycle, islice
from typing import get_args

from ...schemas.decisions import AS_OF, AdvantagesAssigned, BatchSelected, RubricDecided
from ...schemas.errors import BadInput
from ...schemas.facts import GroupClaimed, Rubric, StepOffered
from ...schemas.settings import Settings
from .kinds import Draw, OpenStep, RunView
from .missing_work import unjudged, unplayed
from .needs import Decisions, Judging, Need, Phase, Rollouts, WantedRollout
from .parts import Parts
from .values import Group, Pool, RubricKey, groups_of

CLOSING_PHASE: Phase = "finish"
DECIDING_PHASES = get_args(Phase)


@dataclass(init=False)
class StepState(OpenStep):
    """An open step as the fold over events builds it. Parts are given it as an `OpenStep`."""

    claims: dict[str, GroupClaimed]  # By group, the newest.
    offer: StepOffered | None = None  # The newest, if the run's present driver made it.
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
        self.claims = {}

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
    """What the oldest open step lacks next, or None once its batch is ready for the trainer.

    With a lag, later steps are selected first. All else is decided for the oldest step alone, so decisions come in one
    order whatever the timing of rollouts and verdicts.
    """
    step = view.open_step
    if step is None or has_room_for_a_step(view):
        return _selection(view, None)
    parts = step.parts
    groups = step.groups
    if step.advantages is not None:
        return parts.lifecycle.before_update(view, step)
    if not step.gates:
        need = (
            parts.guidance.needs(view, step)
            or playable(view, step)
            or parts.lifecycle.before_judging(view, step)
            or judgeable(view, step, groups)
            or parts.reward.needs(view, step, groups)
            or parts.gate.needs(view, step)
        )
        if need:
            return need
        if parts.gate.wants_more(view, step):
            return _selection(view, step)
        gates = parts.gate.decide(view, step)
        if gates:
            return Decisions("gate", step.number, list(gates))
    return Decisions("advantages", step.number, [_advantages(view, step)])


def has_room_for_a_step(view: RunView) -> bool:
    """Whether another step is to be selected now. None is selected ahead that the run would not train."""
    opened = len(view.open_steps)
    return not opened or (opened <= view.settings.rollout.lag and view.finished_steps + opened < view.settings.steps)


def playable(view: RunView, step: OpenStep) -> Rollouts | None:
    """The training rollouts that an open step lacks, once their guidance is chosen."""
    if step.is_decided or step.parts.guidance.needs(view, step):
        return None
    shown = step.guidance_by_rollout()
    return unplayed(view, step, step.groups, lambda _, rollout: shown.get(rollout))


def last_round(step: OpenStep) -> list[WantedRollout]:
    """All the rollouts of the step's latest round of tasks, played or not."""
    shown = step.guidance_by_rollout()
    groups = step.groups[-len(step.batches[-1].tasks) :]
    return [WantedRollout(id_, one.id, one.task, shown.get(id_), one.role) for one in groups for id_ in one.rollouts]


def judgeable(view: RunView, step: OpenStep, groups: Sequence[Group]) -> Judging | None:
    """The verdicts and diagnoses that these played groups of an open step lack."""
    reflects = step.settings.reflector is not None and step.parts.lifecycle.reads_diagnoses
    return unjudged(view, step, groups, diagnose=reflects)


def after_training(view: RunView, step: OpenStep) -> Need:
    """What a trained step lacks next. The last is the decisions that finish it."""
    return step.parts.lifecycle.after_update(view, step) or closing(view, step)


def closing(view: RunView, step: OpenStep) -> Decisions:
    """The lifecycle's and the sampler's decisions at the end of a step."""
    events = step.parts.lifecycle.decide(view, step)
    retired = {event.rubric for event in events if isinstance(event, RubricDecided) and event.action == "retire"}
    events += step.parts.sampler.close(view, step, retired, policy_version_after(step))
    return Decisions(CLOSING_PHASE, step.number, events)


def policy_version_after(step: OpenStep) -> int:
    """The policy's version once the step is trained. A step with nothing to learn from makes no update."""
    updates = 1 if step.advantages and step.advantages.rollouts else 0
    return step.policy_version + updates


def rubrics_to_judge(pool: Pool, settings: Settings, tasks: Iterable[str]) -> list[RubricKey]:
    """The active rubrics that apply to these tasks. A run with no judge has none."""
    owners = {None, *tasks}
    return [rubric.key for rubric in pool.active_rubrics() if rubric.wording.task in owners and settings.judges]


def rubrics_of_task(pool: Pool, rubrics: Iterable[RubricKey], task: str) -> list[RubricKey]:
    return [key for key in rubrics if pool.wordings[key].task in (None, task)]


def _selection(view: RunView, begun: OpenStep | None) -> Decisions:
    """A step's first tasks, or one more round of them."""
    settings = begun.settings if begun else view.settings
    step = StepState(settings)
    parts = step.parts
    earlier = begun.batches if begun else []
    number = begun.number if begun else view.finished_steps + len(view.open_steps) + 1
    turn = parts.lifecycle.turn(number)
    pool = view.task_pools["train" if turn.role == "policy" else turn.role]
    size = (turn.batch or settings.rollout.batch) * parts.gate.oversample
    others = (other for other in view.open_steps if other is not begun and other.advantages is None)
    pending = [task for other in others for task in other.tasks]
    taken = begun.tasks if begun else ()
    draw = Draw(pool, size, turn.role, refill=len(earlier), taken=taken, step=number, pending=pending)
    picks, evidence = parts.sampler.select(view, draw)
    if number > view.finished_steps + 1:
        evidence = evidence | {AS_OF: view.finished_steps}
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
        refill=draw.refill,
        evidence=evidence,
    )
    for selected in (*earlier, batch):
        step.take_batch(selected, view.pool)
    guidance = parts.guidance.choose(view, step, step.groups[-len(tasks) :])
    return Decisions("select", number, [batch, *guidance])


def _one_each(rollouts: Sized, given: Iterable[float], kind: str) -> list[float]:
    """Checks that a part gave a finite number for each rollout, before that is recorded for good."""
    values = list(map(float, given))
    if len(values) != len(rollouts) or not all(map(math.isfinite, values)):
        raise BadInput(
            f"The {kind} should give a finite number for each of {len(rollouts)} rollouts, not {values!r:.200}."
        )
    return values


def _advantages(view: RunView, step: OpenStep) -> AdvantagesAssigned:
    parts = step.parts
    attempts = view.attempts(step.number)
    outcomes = view.outcomes(step.number)
    dropped = {gate.group for gate in step.gates if gate.action == "drop"}
    kept = [group for group in step.groups if group.id not in dropped]
    earned = parts.reward.earned(view, step, kept)
    rollouts: list[str] = []
    rewards: list[float] = []
    advantages: list[float] = []
    for group in kept:
        scored = [id_ for id_ in group.rollouts if id_ in earned]
        if not scored:
            continue
        lengths = [attempts[id_].generated_tokens for id_ in scored]
        unshaped = [float(earned[id_].value) for id_ in scored]
        shaped = _one_each(scored, parts.reward.shape(unshaped, lengths), "reward")
        verdicts = [outcomes.get(id_, {}) for id_ in scored]
        rollouts += scored
        rewards += shaped
        advantages += _one_each(scored, parts.advantage.assign(shaped, verdicts, step.keys_of(group)), "advantage")
    made_of = {id_: earning.parts for id_, earning in earned.items() if earning.parts}
    evidence = {"rewards": made_of} if made_of else {}
    return AdvantagesAssigned(
        actor=parts.advantage.actor, rollouts=rollouts, rewards=rewards, advantages=advantages, evidence=evidence
    )
