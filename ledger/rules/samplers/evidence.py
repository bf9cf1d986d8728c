"""What ARISE's sampler remembers: decayed successes and failures, coverage and attempts."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ....schemas.parts import AdaptiveSampler
from ..values import Outcomes, RubricKey

Capabilities = Mapping[RubricKey, str]
Cell = tuple[str, str]  # Task type and capability.
_APPLICABLE = ("pass", "fail")


class Tally(NamedTuple):
    successes: float
    failures: float
    policy_version: int


def updated(tally: Tally | None, gained: Tally, settings: AdaptiveSampler) -> Tally:
    if tally is None:
        return gained
    age = gained.policy_version - tally.policy_version
    kept = settings.update_decay * settings.idle_decay ** (age - 1) if age > 0 else 1.0
    return Tally(
        kept * tally.successes + gained.successes,
        kept * tally.failures + gained.failures,
        max(tally.policy_version, gained.policy_version),
    )


def gains(group: Sequence[Outcomes], capabilities: Capabilities, policy_version: int) -> dict[RubricKey, Tally]:
    """Each rollout gives each capability one unit, shared among its rubrics that apply."""
    shares: dict[RubricKey, dict[str, list[float]]] = defaultdict(lambda: {"pass": [], "fail": []})
    for outcomes in group:
        applicable = [key for key in capabilities if outcomes.get(key) in _APPLICABLE]
        sizes = Counter(capabilities[key] for key in applicable)
        for key in applicable:
            shares[key][outcomes[key]].append(1 / sizes[capabilities[key]])
    return {key: Tally(math.fsum(by["pass"]), math.fsum(by["fail"]), policy_version) for key, by in shares.items()}


@dataclass
class RubricEvidence:
    tallies: dict[str, Tally] = field(default_factory=dict)  # By task type.
    covered: set[str] = field(default_factory=set)
    applied: set[str] = field(default_factory=set)


@dataclass
class Evidence:
    rubrics: dict[RubricKey, RubricEvidence] = field(default_factory=dict)
    attempts: Counter[str] = field(default_factory=Counter)
    broken: Counter[str] = field(default_factory=Counter)  # Incomplete groups since the task's last complete one.

    def of(self, key: RubricKey) -> RubricEvidence:
        return self.rubrics.get(key) or RubricEvidence()

    def keep_only(self, capabilities: Capabilities) -> None:
        self.rubrics = {key: self.of(key) for key in capabilities}

    def add_group(
        self,
        task: str,
        types: Sequence[str],
        group: Sequence[Outcomes],
        capabilities: Capabilities,
        policy_version: int,
        settings: AdaptiveSampler,
    ) -> None:
        """Take in a complete group."""
        self.attempts[task] += 1
        del self.broken[task]
        for key in capabilities:
            if all(outcomes.get(key, "error") != "error" for outcomes in group):
                self.rubrics.setdefault(key, RubricEvidence()).covered.add(task)
        for key, gained in gains(group, capabilities, policy_version).items():
            evidence = self.rubrics.setdefault(key, RubricEvidence())
            evidence.applied.add(task)
            for task_type in types:
                evidence.tallies[task_type] = updated(evidence.tallies.get(task_type), gained, settings)

    def read(
        self, capabilities: Capabilities, policy_version: int, settings: AdaptiveSampler
    ) -> dict[Cell, tuple[float, float]]:
        """Successes and failures of each cell that has any, in the order of the cells' names."""
        cells: dict[Cell, tuple[float, float]] = {}
        for key in sorted(capabilities):
            for task_type, tally in self.of(key).tallies.items():
                kept = settings.idle_decay ** max(0, policy_version - tally.policy_version)
                cell = task_type, capabilities[key]
                successes, failures = cells.get(cell, (0.0, 0.0))
                cells[cell] = successes + kept * tally.successes, failures + kept * tally.failures
        return dict(sorted(cells.items()))

    def coverage(self, capabilities: Capabilities, tasks: set[str]) -> float:
        sizes = Counter(capabilities.values())
        shares = (len(self.of(key).covered & tasks) / sizes[capability] for key, capability in capabilities.items())
        return math.fsum(shares) / (len(tasks) * len(sizes)) if capabilities else 0.0
