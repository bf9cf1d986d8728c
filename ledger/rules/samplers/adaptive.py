"""ARISE's sampler: it discovers tasks that a rubric has not met, or else draws a cell by Thompson sampling.

A cell is a task type and a capability. Those where the policy has most to learn are drawn most often.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ....schemas.decisions import Decision, PrioritiesUpdated
from ....schemas.parts import AdaptiveSampler
from ..kinds import Draw, OpenStep, Pick, RunView, Sampler, Selection
from ..numbers import exact
from ..randomness import draw, stream
from ..values import Outcomes, RubricKey, types_of

Capabilities = Mapping[RubricKey, str]
Cell = tuple[str, str]  # Task type and capability.
_APPLICABLE = ("pass", "fail")


class Tally(NamedTuple):
    """Decayed counts, as of a version of the policy."""

    successes: float
    failures: float
    policy_version: int


def updated(tally: Tally | None, gained: Tally, settings: AdaptiveSampler) -> Tally:
    """The old counts, decayed, plus the new ones."""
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
    """A group's counts by rubric. Each rollout gives each capability one unit, shared among its rubrics that apply."""
    shares: dict[RubricKey, dict[str, list[float]]] = defaultdict(lambda: {"pass": [], "fail": []})
    for outcomes in group:
        applicable = [key for key in capabilities if outcomes.get(key) in _APPLICABLE]
        sizes = Counter(capabilities[key] for key in applicable)
        for key in applicable:
            shares[key][outcomes[key]].append(1 / sizes[capabilities[key]])
    return {key: Tally(math.fsum(by["pass"]), math.fsum(by["fail"]), policy_version) for key, by in shares.items()}


@dataclass
class RubricEvidence:
    tallies: dict[str, Tally] = field(default_factory=dict[str, Tally])  # By task type.
    covered: set[str] = field(default_factory=set[str])  # Tasks that it was judged on.
    applied: set[str] = field(default_factory=set[str])  # Tasks on which it gave a pass or a fail.


@dataclass
class Evidence:
    """What the sampler remembers between steps."""

    rubrics: dict[RubricKey, RubricEvidence] = field(default_factory=dict[RubricKey, RubricEvidence])
    attempts: Counter[str] = field(default_factory=Counter[str])  # Complete groups, by task.
    broken: Counter[str] = field(default_factory=Counter[str])  # Incomplete groups since the last complete one.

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
        """The share of the tasks that the rubrics were judged on, with each capability counting alike."""
        sizes = Counter(capabilities.values())
        shares = (len(self.of(key).covered & tasks) / sizes[capability] for key, capability in capabilities.items())
        return math.fsum(shares) / (len(tasks) * len(sizes)) if capabilities else 0.0


def promise(pass_rates: NDArray[np.float64]) -> NDArray[np.float64]:
    """How much there is to learn at each pass rate. It is highest where a third of the attempts pass."""
    return pass_rates * (1 - pass_rates) ** 2


class BatchDraw:
    """Draws one batch, a task at a time and without replacement."""

    def __init__(
        self,
        types_by_task: Mapping[str, Sequence[str]],
        evidence: Evidence,
        capabilities: Capabilities,
        policy_version: int,
        settings: AdaptiveSampler,
    ) -> None:
        self._settings = settings
        self._tasks = sorted(types_by_task)
        self._unpicked = np.ones(len(self._tasks), dtype=bool)
        self._novelty = np.array([1 / (1 + evidence.attempts[task] + evidence.broken[task]) for task in self._tasks])
        covered = set(self._tasks).intersection(*(evidence.of(key).covered for key in capabilities))
        # A task that always breaks is never covered, and would in the end take every discovery pick.
        hopeless = {task for task, groups in evidence.broken.items() if groups >= settings.max_broken}
        self._uncovered = np.array([task not in covered and task not in hopeless for task in self._tasks])
        self.coverage = evidence.coverage(capabilities, set(self._tasks))
        self.discovery_rate = max(settings.min_discovery, 1 - self.coverage)

        applied: dict[str, set[str]] = defaultdict(set)
        for key, capability in capabilities.items():
            applied[capability] |= evidence.of(key).applied
        members: dict[Cell, list[int]] = defaultdict(list)
        self._cells_of: dict[int, set[Cell]] = defaultdict(set)
        for index, task in enumerate(self._tasks):
            for capability in (name for name, tasks in applied.items() if task in tasks):
                for task_type in types_by_task[task]:
                    members[task_type, capability].append(index)
                    self._cells_of[index].add((task_type, capability))
        self._members = dict(sorted(members.items()))
        self._tallies = evidence.read(capabilities, policy_version, settings)
        self.cells: list[Cell | None] = []

    def fill(self, random: RandomState, size: int) -> list[Pick]:
        limit = max(1, math.ceil(exact(self._settings.cell_share) * size))
        picks: list[Pick] = []
        for _ in range(min(size, len(self._tasks))):
            index, pick, cell = self._pick(random)
            picks.append(pick)
            self.cells.append(cell)
            self._unpicked[index] = False
            for name in self._cells_of[index] & self._members.keys():
                self._members[name].remove(index)
                if not self._members[name]:
                    del self._members[name]
            if cell is not None and self.cells.count(cell) >= limit:
                self._members.pop(cell, None)
        return picks

    def _pick(self, random: RandomState) -> tuple[int, Pick, Cell | None]:
        candidates = self._unpicked & self._uncovered
        rate = self.discovery_rate if candidates.any() else 0.0
        if rate and random.random_sample() < rate:
            index, probability = draw(random, self._novelty * candidates)
            return index, Pick(self._tasks[index], "discovery", rate * probability), None
        if not self._members:
            index, probability = draw(random, self._novelty * (candidates if candidates.any() else self._unpicked))
            return index, Pick(self._tasks[index], "fallback", (1 - rate) * probability), None
        cells = list(self._members)
        counts = np.array([self._tallies.get(cell, (0.0, 0.0)) for cell in cells]) + self._settings.prior
        pass_rates = np.asarray(random.beta(counts[:, 0], counts[:, 1]))
        chosen, probability = draw(random, promise(pass_rates))
        members = self._members[cells[chosen]]
        index = members[draw(random, np.ones(len(members)))[0]]
        return index, Pick(self._tasks[index], "adaptive", (1 - rate) * probability / len(members)), cells[chosen]


def _pool_capabilities(view: RunView) -> Capabilities:
    judged = view.pool.shared_rubrics() if view.settings.judges else []
    return {rubric.key: rubric.wording.capability for rubric in judged}


class Adaptive(Sampler[AdaptiveSampler]):
    actor = "arise-sampler v1"

    def _evidence(self, view: RunView) -> Evidence:
        return view.memories.get(self.actor) or Evidence()

    def select(self, view: RunView, draw: Draw) -> Selection:
        types = {task: types_of(view.tasks[task]) for task in draw.untaken}
        batch = BatchDraw(types, self._evidence(view), _pool_capabilities(view), view.policy_version, self.settings)
        picks = batch.fill(stream(view.settings.seed, draw.step, draw.purpose), draw.size)
        evidence = {"coverage": batch.coverage, "discovery_rate": batch.discovery_rate, "cells": batch.cells}
        return Selection(picks, evidence)

    def remember(self, view: RunView, step: OpenStep) -> Evidence:
        capabilities = {(rubric.id, rubric.version): rubric.capability for rubric in step.shared_rubrics}
        evidence = self._evidence(view)
        evidence.keep_only(capabilities)
        attempts = view.attempts(step.number)
        outcomes = view.outcomes(step.number)
        for group in step.groups:
            if all(rollout in attempts and attempts[rollout].error is None for rollout in group.rollouts):
                verdicts = [outcomes.get(rollout, {}) for rollout in group.rollouts]
                types = types_of(view.tasks[group.task])
                evidence.add_group(group.task, types, verdicts, capabilities, step.batch.policy_version, self.settings)
            else:
                evidence.broken[group.task] += 1
        return evidence

    def close(self, view: RunView, step: OpenStep, retired: Collection[str], policy_version: int) -> list[Decision]:
        capabilities = {key: name for key, name in _pool_capabilities(view).items() if key[0] not in retired}
        cells = self._evidence(view).read(capabilities, policy_version, self.settings)
        update = PrioritiesUpdated(
            actor=self.actor,
            prior=self.settings.prior,
            task_types=[task_type for task_type, _ in cells],
            capabilities=[capability for _, capability in cells],
            successes=[successes for successes, _ in cells.values()],
            failures=[failures for _, failures in cells.values()],
        )
        return [update]
