"""Picks groups whose behaviour is like the whole batch's and unlike each other's, and has them distil their merits."""

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from ....schemas.decisions import GateDecided
from ....schemas.facts import Rubric
from ....schemas.parts import ProfileGate
from ..kinds import Gate, OpenStep, Requirement, RunView
from ..numbers import exact, mean
from ..values import Outcomes

Profile = Mapping[str, Fraction]  # For each rubric, the share of rollouts that show it. An unknown one is left out.


class Choice(NamedTuple):
    """A group's `rank` among those picked (from 1, or None), its likeness to the batch and its overlap with earlier
    picks.
    """

    rank: int | None
    likeness: Fraction
    overlap: Fraction


def profile_of(verdicts: Sequence[Outcomes], rubrics: Sequence[Rubric]) -> Profile:
    shares: dict[str, Fraction] = {}
    for rubric in rubrics:
        outcomes = [row.get((rubric.id, rubric.version), "error") for row in verdicts]
        known = len(outcomes) - outcomes.count("error")
        if known:
            shares[rubric.id] = Fraction(outcomes.count("fail" if rubric.weight < 0 else "pass"), known)
    return shares


def mean_profile(profiles: Sequence[Profile]) -> Profile:
    ids = dict.fromkeys(id_ for profile in profiles for id_ in profile)
    return {id_: mean([profile[id_] for profile in profiles if id_ in profile]) for id_ in ids}


def _similarity(a: Mapping[str, int], b: Mapping[str, int]) -> Fraction:
    """The weighted Jaccard index, over the rubrics that both profiles have."""
    shared = [(a[id_], b[id_]) for id_ in a if id_ in b]
    return Fraction(sum(map(min, shared)), sum(map(max, shared)) or 1)


def choices(profiles: Sequence[Profile], whole: Profile, size: int, penalty: Fraction) -> list[Choice]:
    """Greedily picks `size` profiles, each time the one most like `whole` less a penalty for its overlap."""
    # Over a common denominator the shares are whole numbers, which add many times faster.
    scale = math.lcm(*(share.denominator for profile in (*profiles, whole) for share in profile.values()))
    *scaled, batch = ({id_: int(share * scale) for id_, share in one.items()} for one in (*profiles, whole))
    found = [Choice(None, _similarity(own, batch), Fraction(0)) for own in scaled]
    left = list(range(len(found)))
    for rank in range(1, min(size, len(found)) + 1):
        best = max(left, key=lambda index: found[index].likeness - penalty * found[index].overlap)
        left.remove(best)
        found[best] = found[best]._replace(rank=rank)
        for index in left:
            overlap = max(found[index].overlap, _similarity(scaled[index], scaled[best]))
            found[index] = found[index]._replace(overlap=overlap)
    return found


def merits(profile: Profile, rubrics: Sequence[Rubric], limit: int) -> list[Rubric]:
    """The positive rubrics that some rollout passes, the rarest first."""
    shown = [rubric for rubric in rubrics if rubric.weight >= 0 and profile.get(rubric.id)]
    return sorted(shown, key=lambda rubric: (profile[rubric.id], rubric.id))[:limit]


class ByProfile(Gate[ProfileGate]):
    actor = "profile-gate v1"

    @property
    def requires(self) -> Collection[Requirement]:
        return "judge", "shared rubrics"

    @property
    def oversample(self) -> int:
        return self.settings.oversample

    def decide(self, view: RunView, step: OpenStep) -> list[GateDecided]:
        groups = step.groups
        rubrics = step.shared_rubrics
        outcomes = view.outcomes(step.number)
        earned = step.parts.reward.earned(view, step, groups)
        profiles = {g.id: profile_of([outcomes.get(id_, {}) for id_ in g.rollouts], rubrics) for g in groups}
        eligible = [group.id for group in groups if any(id_ in earned for id_ in group.rollouts)]
        whole = mean_profile(list(profiles.values()))
        penalty = exact(self.settings.overlap_penalty)
        found = choices([profiles[id_] for id_ in eligible], whole, step.wanted_groups, penalty)
        chosen = dict(zip(eligible, found, strict=True))
        return [
            GateDecided(
                actor=self.actor, group=g.id, task=g.task, **self._fields(chosen.get(g.id), profiles[g.id], rubrics)
            )
            for g in groups
        ]

    def _fields(self, choice: Choice | None, profile: Profile, rubrics: Sequence[Rubric]) -> dict[str, Any]:
        if choice is None:
            return {"action": "drop", "cause": "no rewards"}
        taught = merits(profile, rubrics, self.settings.max_rubrics) if choice.rank else []
        evidence = {
            "rank": choice.rank,
            "likeness": float(choice.likeness),
            "overlap": float(choice.overlap),
            "overlap_penalty": self.settings.overlap_penalty,
            "profile": {id_: float(share) for id_, share in profile.items()},
            "teacher_rubrics": [rubric.id for rubric in taught],
        }
        if choice.rank is None:
            return {"action": "drop", "cause": "not picked", "evidence": evidence}
        fields = {"action": "keep", "cause": f"picked as number {choice.rank}", "evidence": evidence}
        if not taught:
            return fields
        context = "\n".join(["Show these behaviours:", *(f"- {rubric.criterion}" for rubric in taught)])
        return fields | {"weight": self.settings.weight, "context": context}
