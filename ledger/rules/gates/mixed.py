"""Gates that keep the groups whose rewards, before any length term, tell one rollout from another."""

from ....schemas.decisions import GateDecided
from ....schemas.parts import EqualRewardsGate, RefillGate
from ..kinds import Gate, OpenStep, RunView


def _by_spread(view: RunView, step: OpenStep, actor: str) -> list[GateDecided]:
    """Keeps each group that has two different rewards."""
    earned = step.parts.reward.earned(view, step, step.groups)
    decisions: list[GateDecided] = []
    for group in step.groups:
        rewards = [earned[id_].value if id_ in earned else None for id_ in group.rollouts]
        distinct = len(set(rewards) - {None})
        decisions.append(
            GateDecided(
                actor=actor,
                group=group.id,
                task=group.task,
                action="keep" if distinct > 1 else "drop",
                cause={0: "no rewards", 1: "equal rewards"}.get(distinct, "mixed rewards"),
                evidence={"rewards": [None if reward is None else float(reward) for reward in rewards]},
            )
        )
    return decisions


class EqualRewards(Gate[EqualRewardsGate]):
    """Drops the groups whose rewards are all equal, since they have no advantage."""

    actor = "equal-rewards-gate v1"

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        return _by_spread(view, step, self.actor)


class Refill(Gate[RefillGate]):
    """DAPO's dynamic sampling: plays round after round of tasks until a whole batch is kept."""

    actor = "refill-gate v1"

    @property
    def oversample(self) -> int:
        return self.settings.oversample

    def wants_more(self, view: RunView, step: OpenStep) -> bool:
        kept = sum(decision.action == "keep" for decision in _by_spread(view, step, self.actor))
        return kept < step.wanted_groups and len(step.batches) < self.settings.max_rounds

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        decisions = _by_spread(view, step, self.actor)
        surplus = [decision.group for decision in decisions if decision.action == "keep"][step.wanted_groups :]
        dropped = {"action": "drop", "cause": "the batch was full"}
        return [one.model_copy(update=dropped) if one.group in surplus else one for one in decisions]
