"""Gates that drop no group, and weigh what each distils from a teacher that is shown a memory: advice or skills."""

import math
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any, TypeVar

from ....schemas.decisions import GateDecided, GuidanceChosen
from ....schemas.parts import RewardGapGate, ScheduledDistilling, TeacherGate
from ..guidance.skills import active_skills
from ..kinds import Earning, Gate, OpenStep, Requirement, RunView
from ..missing_work import unanswered, unrewarded
from ..needs import Need, WantedProposal
from ..numbers import exact, mean, sigmoid
from ..values import Group, Outcomes

S = TypeVar("S", bound=RewardGapGate | TeacherGate)


def schedule(steps_before: int, settings: ScheduledDistilling) -> tuple[float, float]:
    """The factors of the cosine warm-up and of the cosine decay."""
    warmed = min(steps_before / settings.warmup_steps, 1) if settings.warmup_steps else 1
    decayed = min(steps_before / settings.decay_steps, 1)
    left = (1 + math.cos(math.pi * decayed)) / 2
    return (1 - math.cos(math.pi * warmed)) / 2, settings.floor + (1 - settings.floor) * left


def distilling_weight(opening: float, steps_before: int, settings: ScheduledDistilling) -> float:
    return round(settings.weight * opening * math.prod(schedule(steps_before, settings)), 9)


def opening_at(gap: Fraction, settings: RewardGapGate) -> float:
    """How far the gate opens, from 0 to 1, at this gap between guided and plain rewards."""
    above = gap - exact(settings.threshold)
    if settings.shape == "sigmoid":
        return sigmoid(float(above) / settings.softness)
    return float(above > 0 or settings.shape == "open")


def _rewards(group: Group, earned: Mapping[str, Earning]) -> list[Fraction]:
    return [earned[id_].value for id_ in group.rollouts if id_ in earned]


def _is_scored(group: Group, earned: Mapping[str, Earning]) -> bool:
    """Whether at least half of the group's rollouts have a reward."""
    return 2 * len(_rewards(group, earned)) >= len(group.rollouts)


class _Distilling(Gate[S]):
    def __init__(self, settings: S) -> None:
        super().__init__(settings)
        self.shows_skills = settings.memory == "skills"

    @property
    def requires(self) -> Collection[Requirement]:
        return ("coach",) if self.settings.memory == "coach" and self.settings.weight else ()

    def _coaching(self, view: RunView, step: OpenStep) -> Need | None:
        """The requests to the coach for each scored group's memory."""
        if self.settings.memory != "coach" or not self.settings.weight:
            return None
        earned = step.parts.reward.earned(view, step, step.groups)
        outcomes = view.outcomes(step.number)
        scored = (group for group in step.groups if _is_scored(group, earned))
        return unanswered(step, (self._to_coach(step, group, earned, outcomes) for group in scored))

    def _to_coach(
        self, step: OpenStep, group: Group, earned: Mapping[str, Earning], outcomes: Mapping[str, Outcomes]
    ) -> WantedProposal:
        rollouts = [id_ for id_ in group.rollouts if id_ in earned]
        attempts: list[dict[str, Any]] = []
        for id_ in rollouts:
            attempt: dict[str, Any] = {"reward": round(float(earned[id_].value), 4), **(earned[id_].parts or {})}
            for rubric in step.rubrics_of(group):
                outcome = outcomes.get(id_, {}).get((rubric.id, rubric.version))
                if rubric.call:
                    heading = "expected_calls" if outcome == "pass" else "missing_calls"
                    attempt.setdefault(heading, []).append(rubric.call)
                else:
                    attempt.setdefault("verdicts", {})[rubric.criterion] = outcome
            attempts.append(attempt)
        details = {"role": group.role, "attempts": attempts}
        details |= {"temperature": self.settings.coach_temperature, "max_tokens": self.settings.coach_tokens}
        return WantedProposal("coach", group.id, rollouts, task=group.task, details=details)

    def _memory(self, step: OpenStep, group: Group) -> GuidanceChosen | None:
        if self.settings.memory == "skills":
            return active_skills(step.skills, self.actor) if self.settings.weight else None
        items = step.items("coach", group.id)
        text = items[0].get("memory") if items else None
        return GuidanceChosen(actor=self.actor, text=text.strip()) if isinstance(text, str) and text.strip() else None

    def _decision(
        self, step: OpenStep, group: Group, memory: GuidanceChosen | None, opening: float, cause: str, **found: Any
    ) -> GateDecided:
        warmup, decay = schedule(step.steps_in_role, self.settings)
        factors = {"full_weight": self.settings.weight, "opening": opening, "warmup": warmup, "decay": decay}
        return GateDecided(
            actor=self.actor,
            group=group.id,
            task=group.task,
            action="keep",
            cause=cause,
            weight=distilling_weight(opening, step.steps_in_role, self.settings),
            context=memory.text if memory else "",
            final_reply_only=self.settings.final_reply_only and group.role == "policy",
            evidence=found | factors,
        )

    def _why_no_memory(self, step: OpenStep, group: Group) -> str:
        if not self.settings.weight:
            return "distillation is off"
        if self.settings.memory == "skills":
            return "no skill is active"
        asked = step.proposals.get(("coach", group.id))
        return "too few rollouts have a reward" if asked is None else "the coach gave no memory"


class FromTeacher(_Distilling[TeacherGate]):
    """Always open, with another model as the teacher."""

    actor = "teacher-gate v1"

    @property
    def requires(self) -> Collection[Requirement]:
        return "teacher", *super().requires

    def needs(self, view: RunView, step: OpenStep) -> Need | None:
        return self._coaching(view, step)

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        decisions: list[GateDecided] = []
        for group in step.groups:
            memory = self._memory(step, group)
            is_open = memory is not None or self.settings.memory == "none"
            cause = "always open" if is_open else self._why_no_memory(step, group)
            decisions.append(self._decision(step, group, memory, float(is_open), cause))
        return decisions


class RewardGap(_Distilling[RewardGapGate]):
    """Opens where rollouts that were shown the memory earn more than those that were not."""

    actor = "reward-gap-gate v1"

    @property
    def why_no_lag(self) -> str:
        return "it compares plain rollouts with guided ones, which newer weights would sample"

    def _guided_arms(self, step: OpenStep) -> dict[str, Group]:
        """For each group that has a memory, as many rollouts again, which are shown it."""
        remembered = (group for group in step.groups if self._memory(step, group))
        return {group.id: group.beside("g", len(group.rollouts)) for group in remembered}

    def needs(self, view: RunView, step: OpenStep) -> Need | None:
        arms = list(self._guided_arms(step).values())
        return self._coaching(view, step) or unrewarded(view, step, arms, lambda arm, _: self._memory(step, arm))

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        arms = self._guided_arms(step)
        reward = step.parts.reward
        earned = reward.earned(view, step, step.groups) | reward.earned(view, step, list(arms.values()))
        return [self._compared(step, group, arms.get(group.id), earned) for group in step.groups]

    def _compared(self, step: OpenStep, group: Group, arm: Group | None, earned: Mapping[str, Earning]) -> GateDecided:
        plain = _rewards(group, earned)
        guided = _rewards(arm, earned) if arm else []
        found: dict[str, Any] = {"threshold": self.settings.threshold, "gap": None}
        for name, rewards in (("plain", plain), ("guided", guided)):
            found[f"{name}_mean"] = float(mean(rewards)) if rewards else None
            found[f"{name}_count"] = len(rewards)
        opening = 0.0
        if arm is None:
            cause = self._why_no_memory(step, group)
        elif not (_is_scored(group, earned) and _is_scored(arm, earned)):
            cause = "too few rollouts have a reward"
        else:
            gap = mean(guided) - mean(plain)
            found["gap"] = float(gap)
            opening = opening_at(gap, self.settings)
            relation = "above" if gap > exact(self.settings.threshold) else "not above"
            cause = "always open" if self.settings.shape == "open" else f"the gap is {relation} the threshold"
        return self._decision(step, group, self._memory(step, group), opening, cause, **found)
