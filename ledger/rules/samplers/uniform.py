"""Samplers that make shuffled passes over the tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

from ....schemas.parts import EnvironmentSampler, UniformSampler
from ..kinds import Draw, OpenStep, Pick, RunView, Sampler, Selection
from ..randomness import stream


class Epoch(NamedTuple):
    """One pass over the tasks, and those that it has taken so far."""

    number: int = 0
    seen: frozenset[str] = frozenset()

    def after(self, tasks: Iterable[str]) -> "Epoch":
        """The epoch once these tasks are taken. A task that comes again starts the next."""
        number = self.number
        seen = set(self.seen)
        for task in tasks:
            if task in seen:
                number += 1
                seen.clear()
            seen.add(task)
        return Epoch(number, frozenset(seen))

    def next_picks(self, pool: Sequence[str], size: int, seed: int, purpose: str) -> list[Pick]:
        """The next tasks in this epoch's order, and then in the next epoch's. None comes twice."""
        tasks = sorted(pool)
        picks: list[Pick] = []
        for number in (self.number, self.number + 1):
            taken = self.seen if number == self.number else {pick.task for pick in picks}
            order: list[int] = stream(seed, number, purpose).permutation(len(tasks)).tolist()
            left = [tasks[index] for index in order if tasks[index] not in taken]
            picks += [Pick(task, "uniform", 1 / (len(left) - n)) for n, task in enumerate(left[: size - len(picks)])]
        return picks


def _epochs(view: RunView, sampler: Sampler[Any]) -> dict[str, Epoch]:
    held: dict[str, Epoch] = view.memories.get(sampler.actor) or {}
    return defaultdict(Epoch, held)


class Uniform(Sampler[UniformSampler]):
    """Shuffles the tasks each epoch and takes the next ones. Each role has its own epochs."""

    actor = "uniform-sampler v1"

    def select(self, view: RunView, draw: Draw) -> Selection:
        epoch = _epochs(view, self)[draw.role].after([*draw.taken, *draw.pending])
        return Selection(epoch.next_picks(draw.tasks, draw.size, view.settings.seed, "epoch"), {"epoch": epoch.number})

    def remember(self, view: RunView, step: OpenStep) -> dict[str, Epoch]:
        epochs = _epochs(view, self)
        return epochs | {step.batch.role: epochs[step.batch.role].after(step.tasks)}


def _by_environment(view: RunView, tasks: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = defaultdict(list)
    for task in tasks:
        found[view.tasks[task].environment or ""].append(task)
    return found


class EnvironmentsInTurn(Sampler[EnvironmentSampler]):
    """Each environment in turn gives the next of its own shuffled tasks, for as long as it has one to give."""

    actor = "environment-sampler v1"

    def select(self, view: RunView, draw: Draw) -> Selection:
        pools = _by_environment(view, draw.tasks)
        taken = _by_environment(view, [*draw.taken, *draw.pending])
        epochs = _epochs(view, self)
        waiting = {
            name: epochs[name].after(taken[name]).next_picks(pool, draw.size, view.settings.seed, f"epoch/{name}")
            for name, pool in sorted(pools.items())
        }
        picks: list[Pick] = []
        counts: Counter[str] = Counter()
        for name in islice(cycle(waiting), (draw.step - 1) * draw.size % len(waiting), None):
            if len(picks) == min(draw.size, len(draw.tasks)):
                break
            if counts[name] < len(waiting[name]):
                picks.append(waiting[name][counts[name]])
                counts[name] += 1
        return Selection(picks, {"environments": dict(counts)})

    def remember(self, view: RunView, step: OpenStep) -> dict[str, Epoch]:
        epochs = _epochs(view, self)
        return epochs | {name: epochs[name].after(own) for name, own in _by_environment(view, step.tasks).items()}
