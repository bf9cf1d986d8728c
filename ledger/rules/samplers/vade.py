"""VADE's sampler: the tasks whose drawn success rate promises most."""

from collections.abc import Mapping

import numpy as np

from ....schemas.parts import VadeSampler
from ..kinds import Draw, OpenStep, Pick, RunView, Sampler, Selection
from ..randomness import stream
from .adaptive import promise

Counts = tuple[float, float]  # Successes and failures.
_NONE: Counts = (0.0, 0.0)


def decayed(held: Mapping[str, Counts], gained: Mapping[str, Counts], settings: VadeSampler) -> dict[str, Counts]:
    """A task that was played forgets most of what it held, and every other a little."""
    counts = {}
    for task in (*held, *gained):
        kept = settings.update_decay if task in gained else settings.idle_decay
        old, new = held.get(task, _NONE), gained.get(task, _NONE)
        counts[task] = kept * old[0] + new[0], kept * old[1] + new[1]
    return counts


class Vade(Sampler[VadeSampler]):
    actor = "vade-sampler v1"

    def select(self, view: RunView, draw: Draw) -> Selection:
        held, tasks = view.memories.get(self.actor) or {}, sorted(draw.untaken)
        counts = np.array([held.get(task, _NONE) for task in tasks])
        random = stream(view.settings.seed, view.finished_steps + 1, draw.purpose)
        drawn = np.asarray(random.beta(*(counts + self.settings.prior).T))
        best = np.argsort(-promise(drawn), kind="stable")[: draw.size]
        evidence = {"drawn": drawn[best], "successes": counts[best, 0], "failures": counts[best, 1]}
        return Selection([Pick(tasks[index], "largest draw", 1.0) for index in best], evidence)

    def remember(self, view: RunView, step: OpenStep) -> dict[str, Counts]:
        earned = step.parts.reward.earned(view, step, step.groups)
        gained: dict[str, Counts] = {}
        for group in step.groups:
            if results := [earned[id_].value > 0 for id_ in group.rollouts if id_ in earned]:
                successes, failures = gained.get(group.task, _NONE)
                gained[group.task] = successes + results.count(True), failures + results.count(False)
        return decayed(view.memories.get(self.actor) or {}, gained, self.settings)
