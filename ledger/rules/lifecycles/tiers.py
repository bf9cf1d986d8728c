"""The skill library's lifecycle: the policy writes a skill from a success, tries it, and the library is kept up."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ....schemas.decisions import SkillDecided
from ....schemas.event import Event
from ....schemas.facts import Skill
from ....schemas.parts import TiersLifecycle
from ....schemas.skill_card import trimmed_card
from ..guidance.likelihood import shown_skill
from ..kinds import Lifecycle, OpenStep, RunView
from ..missing_work import unanswered, unrewarded
from ..needs import Need, WantedProposal
from ..numbers import exact, mean
from ..pairs import unused_id
from ..values import Group

Tier = Literal["cache", "reservoir"]


@dataclass
class Entry:
    """A skill's standing in the library."""

    id: str
    tier: Tier | None  # None once it is deleted.
    utility: float
    uses: int = 0


class Change(NamedTuple):
    entry: Entry
    action: str
    cause: str
    evidence: dict[str, Any]


def updated_utility(utility: float, reward: float, settings: TiersLifecycle) -> float:
    return round((1 - settings.rate) * utility + settings.rate * reward, 12)


def _utility(entry: Entry) -> float:
    return entry.utility


def _move(entry: Entry, to: Tier, cause: str, rival: Entry | None = None) -> Change:
    evidence: dict[str, Any] = {"from": entry.tier, "to": to}
    entry.tier = to
    if rival:
        evidence |= {"rival": rival.id, "rival_utility": rival.utility}
    return Change(entry, "move", cause, evidence)


def _delete(entry: Entry, cause: str, **evidence: Any) -> Change:
    entry.tier = None
    return Change(entry, "delete", cause, evidence)


def upkeep(entries: list[Entry], settings: TiersLifecycle) -> Iterator[Change]:
    """Moves skills between the cache and the reservoir, and deletes the worst. Each change is made as it is yielded.

    The entries are oldest first, and among equal utilities the older is taken.
    """

    def held(tier: Tier) -> list[Entry]:
        return [entry for entry in entries if entry.tier == tier]

    while len(held("cache")) > settings.cache:
        worst, next_worst = sorted(held("cache"), key=_utility)[:2]
        yield _move(worst, "reservoir", "the cache was full", next_worst)
    if not held("reservoir"):
        return
    best = max(held("reservoir"), key=_utility)
    worst = min(held("cache"), key=_utility, default=None)
    if worst and best.utility > worst.utility:
        yield _move(best, "cache", "better than the cache's worst", worst)
        yield _move(worst, "reservoir", "worse than the reservoir's best", best)
    ascending = sorted(held("reservoir"), key=_utility)
    cutoff = ascending[max(0, math.floor(exact(settings.cutoff_share) * len(ascending)) - 1)].utility
    for entry in ascending:
        if entry.utility < cutoff and not entry.uses:
            yield _delete(entry, "unused, and below the cutoff", cutoff=cutoff)
    ascending = sorted(held("reservoir"), key=_utility)
    for entry in ascending[: max(0, len(ascending) - settings.reservoir)]:
        yield _delete(entry, "the reservoir was full", cutoff=cutoff)


class _Newcomer(NamedTuple):
    """A skill that the policy has just written, and the one rollout that tries it."""

    skill: Skill
    trial: Group


class Tiers(Lifecycle[TiersLifecycle]):
    actor = "skill-tiers v1"

    @property
    def why_no_lag(self) -> str:
        return "it moves skills between tiers by the last step's rewards, and the next step must be shown the result"

    def _to_distil(self, step: OpenStep) -> WantedProposal | None:
        """The request to write a skill, from the first group that has rollouts with a positive advantage."""
        assert step.advantages is not None
        advantages = zip(step.advantages.rollouts, step.advantages.advantages, strict=True)
        ahead = {id_ for id_, advantage in advantages if advantage > 0}
        details = self.settings.model_dump(include={"solution_chars", "temperature", "max_tokens"})
        for group in step.groups:
            solutions = [id_ for id_ in group.rollouts if id_ in ahead][: self.settings.solutions]
            if solutions:
                return WantedProposal("skill", group.id, solutions, task=group.task, details=details)
        return None

    def _newcomer(self, view: RunView, step: OpenStep) -> _Newcomer | None:
        for group in step.groups:
            for card in filter(None, map(trimmed_card, step.items("skill", group.id)[:1])):
                # A name holds no hyphen, so one in an id comes from a deleted skill's having had that name.
                names = {id_.partition("-")[0] for id_, one in view.pool.skills.items() if one.status != "deleted"}
                if card.skill_name not in names:
                    skill = Skill(id=unused_id(card.skill_name, view.pool.skills), text=card.text, actor=self.actor)
                    return _Newcomer(skill, group.beside("t", 1))
        return None

    def before_update(self, view: RunView, step: OpenStep) -> Need | None:
        wanted = self._to_distil(step)
        unwritten = unanswered(step, [wanted] if wanted else [])
        if unwritten:
            return unwritten
        new = self._newcomer(view, step)
        if new is None:
            return None
        return unrewarded(view, step, [new.trial], lambda _group, _rollout: shown_skill(new.skill, self.actor))

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        kept = (skill for skill in view.pool.skills.values() if skill.tier and skill.status != "deleted")
        entries = [Entry(skill.wording.id, skill.tier, skill.utility, skill.uses) for skill in kept]
        events: list[Event] = [self._recorded(view, change) for change in self._uses(view, step, entries)]
        new = self._newcomer(view, step)
        if new and new.trial.rollouts[0] in view.attempts(step.number, "probe"):
            change = self._first_use(view, step, new)
            entries.append(change.entry)
            events += [new.skill, self._recorded(view, change)]
        return events + [self._recorded(view, change) for change in upkeep(entries, self.settings)]

    def _uses(self, view: RunView, step: OpenStep, entries: list[Entry]) -> list[Change]:
        """Updates the utility of each skill that was shown, in dropped groups too."""
        earned = step.parts.reward.earned(view, step, step.groups)
        attempts = view.attempts(step.number)
        changes: list[Change] = []
        for entry in entries:
            rewards = [earning.value for id_, earning in earned.items() if entry.id in attempts[id_].skills]
            if rewards:
                reward = float(mean(rewards))
                evidence = {"utility_before": entry.utility, "reward": reward, "rollouts": len(rewards)}
                entry.utility = updated_utility(entry.utility, reward, self.settings)
                entry.uses += 1
                changes.append(Change(entry, "keep", "it was shown", evidence))
        return changes

    def _first_use(self, view: RunView, step: OpenStep, new: _Newcomer) -> Change:
        earning = step.parts.reward.earned(view, step, [new.trial]).get(new.trial.rollouts[0])
        result = "unscored" if earning is None else "right" if earning.value > 0 else "wrong"
        utility = {"right": self.settings.if_right, "wrong": self.settings.if_wrong}.get(result, 0.0)
        evidence = {"written_from": step.proposals["skill", new.trial.id].rollouts, "trial": new.trial.rollouts[0]}
        return Change(Entry(new.skill.id, "cache", utility), "add", f"its trial was {result}", evidence)

    def _recorded(self, view: RunView, change: Change) -> SkillDecided:
        entry = change.entry
        known = view.pool.skills.get(entry.id)
        return SkillDecided(
            actor=self.actor,
            skill=entry.id,
            version=known.wording.version if known else 1,
            action=change.action,
            cause=change.cause,
            tier=entry.tier,
            utility=entry.utility,
            uses=entry.uses,
            evidence=change.evidence,
        )
