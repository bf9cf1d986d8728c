"""Which groups a step learns from."""

from dataclasses import dataclass
from typing import Protocol

from ...schemas.decisions import GateDecided
from ...schemas.parts import EqualRewardsGate, Off
from .view import OpenStep, RunView


class Gate(Protocol):
    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]: ...


@dataclass
class Ungated:
    settings: Off

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        return []


@dataclass
class EqualRewards:
    """Drops a group whose task rewards, before any shaping, tell no rollout from another."""

    settings: EqualRewardsGate
    actor = "equal-rewards-gate v1"

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        attempts = view.attempts(step.number)
        decisions = []
        for group in step.groups:
            rewards = [attempts[rollout].reward for rollout in group.rollouts]
            distinct = len(set(rewards) - {None})
            decisions.append(
                GateDecided(
                    actor=self.actor,
                    group=group.id,
                    task=group.task,
                    action="keep" if distinct > 1 else "drop",
                    cause={0: "no rewards", 1: "equal rewards"}.get(distinct, "mixed rewards"),
                    evidence={"rewards": rewards},
                )
            )
        return decisions
