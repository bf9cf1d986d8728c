"""What a driver tells its trainer about a step."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...schemas.decisions import RubricDecided, SkillDecided, TaskPoolReplaced
from ...schemas.event import Event
from ...schemas.facts import Rubric
from ...schemas.values import is_rule
from ..rules.kinds import OpenStep, RunView
from .evaluation.held_out import mean_reward


class StepReport(NamedTuple):
    """A finished step. `decisions` are on shared rubrics, `notes` sum up the rest, `problems` are why calls failed."""

    step: int
    mean_reward: float | None
    decisions: list[RubricDecided]
    problems: list[str]
    notes: Sequence[str] = ()


def _rewards(view: RunView, step: OpenStep) -> list[float | None]:
    """The step's rewards: the environment's where the recipe builds on those, so that recipes can be compared."""
    if "task reward" in step.parts.reward.requires:
        return [attempt.reward for attempt in view.attempts(step.number).values()]
    return [float(earning.value) for earning in step.parts.reward.earned(view, step, step.groups).values()]


def _notes(step: OpenStep, closing: Sequence[Event], own: Sequence[RubricDecided]) -> list[str]:
    notes = ["(Generator)"] if step.batch.role == "generator" else []
    gates = Counter("dropped" if gate.action == "drop" else "distil" if gate.weight else "" for gate in step.gates)
    notes += [f"{count} of {len(step.groups)} groups {what}" for what, count in gates.items() if what]
    added = sum(rubric.step == step.number and is_rule(rubric.actor) for rubric in step.wordings.values())
    retired = sum(decision.action == "retire" for decision in own)
    if step.batch.role == "policy" and (added or retired):
        notes.append(f"task rubrics +{added} -{retired}")
    for event in closing:
        if isinstance(event, TaskPoolReplaced):
            notes.append(f"new tasks: {event.cause}")
        elif isinstance(event, SkillDecided) and event.action == "add" and event.tier:
            notes.append(f"new skill {event.skill}")
    return notes


def report_on(view: RunView, step: OpenStep, closing: Sequence[Event], problems: list[str]) -> StepReport:
    """Reports on a step whose closing events are not yet recorded."""
    decisions = [event for event in closing if isinstance(event, RubricDecided)]
    wordings = {**view.pool.wordings, **{(e.id, e.version): e for e in closing if isinstance(e, Rubric)}}
    shared = [one for one in decisions if wordings[one.rubric, one.version].task is None]
    own = [one for one in decisions if wordings[one.rubric, one.version].task is not None]
    return StepReport(step.number, mean_reward(_rewards(view, step)), shared, problems, _notes(step, closing, own))


def why_empty(view: RunView, step: OpenStep) -> str:
    """Why a step has nothing to train on."""
    if any(reward is not None for reward in _rewards(view, step)):
        return f"the gate dropped every group ({', '.join(sorted({gate.cause or '' for gate in step.gates}))})"
    source = "environment" if "task reward" in step.parts.reward.requires else "verdicts"
    errors = (attempt.error for attempt in view.attempts(step.number).values())
    return f"no rollout had a reward ({next(filter(None, errors), f'the {source} gave none')})"
