"""Proposed rubrics on trial: how they are scored, merged and ranked."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import StatisticsError, correlation, fmean

from ...schemas.pair import ProposedPair
from .results import Candidate

_EXAMPLES = 5
_STEM = 5  # Letters, so that "confirms" and "confirmation" are one word.
_SHARED_WORDS = 0.5
_SAME_FAILS = 0.8


@dataclass
class Trial:
    """A proposed pair, with its outcome on each rollout that it was tried on."""

    pair: ProposedPair
    outcomes: dict[str, str] = field(default_factory=dict)
    merged: list[str] = field(default_factory=list)

    def rollouts_with(self, outcome: str) -> list[str]:
        return sorted(id_ for id_, own in self.outcomes.items() if own == outcome)


def _overlap(first: set[str], second: set[str]) -> float:
    """Jaccard's index, by which two empty sets are alike."""
    return len(first & second) / len(first | second) if first or second else 1.0


def _words(text: str) -> set[str]:
    """The stems of a text's words. In a script that has no spaces, each character stands for one."""
    return {word[:_STEM] for word in re.findall(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+", text.casefold())}


def _are_near_duplicates(first: Trial, second: Trial) -> bool:
    """Both tests are needed: one word can change a criterion's meaning, and different faults can go together."""
    read_alike = _overlap(_words(first.pair.criterion), _words(second.pair.criterion)) >= _SHARED_WORDS
    fails = [set(trial.rollouts_with("fail")) for trial in (first, second)]
    return read_alike and _overlap(*fails) >= _SAME_FAILS


def _mean(rollouts: Sequence[str], rewards: Mapping[str, float]) -> float | None:
    own = [rewards[id_] for id_ in rollouts if id_ in rewards]
    return fmean(own) if own else None


def _correlation(trial: Trial, rewards: Mapping[str, float]) -> float | None:
    """Pearson's, of passing with the reward. None where either never varies."""
    scored = [id_ for id_ in trial.rollouts_with("pass") + trial.rollouts_with("fail") if id_ in rewards]
    try:
        return correlation([float(trial.outcomes[id_] == "pass") for id_ in scored], [rewards[id_] for id_ in scored])
    except StatisticsError:
        return None


def _merit(trial: Trial, rewards: Mapping[str, float]) -> float:
    """Its fails, counted up to twice where they go with a low reward, and down to never where with a high one."""
    return len(trial.rollouts_with("fail")) * (1 + (_correlation(trial, rewards) or 0))


def ranked(trials: Sequence[Trial], rewards: Mapping[str, float]) -> list[Candidate]:
    """The candidates, best first. Of near-duplicates the best stays, and names the others."""
    kept: list[Trial] = []
    for trial in sorted(trials, key=lambda trial: -_merit(trial, rewards)):
        twin = next((better for better in kept if _are_near_duplicates(better, trial)), None)
        if twin is None:
            kept.append(trial)
        else:
            twin.merged.append(trial.pair.criterion)
    return [_candidate(trial, rewards) for trial in kept]


def _candidate(trial: Trial, rewards: Mapping[str, float]) -> Candidate:
    pair = trial.pair
    counts = Counter(trial.outcomes.values())
    failed = trial.rollouts_with("fail")
    return Candidate(
        id=pair.id,
        criterion=pair.criterion,
        condition=pair.condition,
        rule=pair.rule,
        capability=pair.capability,
        weight=pair.weight,
        skill=pair.skill,
        examples=list(dict.fromkeys([*failed, *pair.evidence]))[:_EXAMPLES],
        tried=counts.total(),
        applicable=counts["pass"] + counts["fail"],
        failed=counts["fail"],
        errors=counts["error"],
        reward_if_passed=_mean(trial.rollouts_with("pass"), rewards),
        reward_if_failed=_mean(failed, rewards),
        correlation=_correlation(trial, rewards),
        merged=trial.merged,
    )
