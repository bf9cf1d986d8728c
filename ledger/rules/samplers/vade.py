"""VADE's sampler: Thompson sampling of each task's success rate, taking the tasks with most to learn."""

from collections.abc import Mapping, Sequence

import numpy as np

from ....schemas.parts import VadeSampler
from ..kinds import Draw, OpenStep, Pick, RunView, Sampler, Selection
from ..randomness import stream
from .adaptive import promise

Counts = tuple[float, float]  # Successes and failures.
_NONE: Counts = (0.0, 0.0)


def decayed(held: Mapping[str, Counts], gained: Mapping[str, Counts], settings: VadeSampler) -> dict[str, Counts]:
    """The counts after a step. A task that was played forgets most of what it held, and every other a little."""
    counts: dict[str, Counts] = {}
    for task in (*held, *gained):
        kept = settings.update_decay if task in gained else settings.idle_decay
        old = held.get(task, _NONE)
        new = gained.get(task, _NONE)
        counts[task] = kept * old[0] + new[0], kept * old[1] + new[1]
    return counts


def after_steps(
    held: Mapping[str, Counts], gains: Sequence[Mapping[str, Counts]], settings: VadeSampler
) -> dict[str, Counts]:
    """`decayed` for each step's gains in turn, in time that follows the tasks played and not all the tasks."""
    counts = dict(held)
    as_of = dict.fromkeys(held, 0)

    def idled(task: str, step: int) -> Counts:
        kept = settings.idle_decay ** (step - as_of[task])
        return kept * counts[task][0], kept * counts[task][1]

    for step, gained in enumerate(gains):
        before = {task: idled(task, step) for task in gained if task in counts}
        counts |= decayed(before, gained, settings)
        as_of |= dict.fromkeys(gained, step + 1)
    return {task: idled(task, len(gains)) for task in counts}


class Vade(Sampler[VadeSampler]):
    actor = "vade-sampler v1"

    def select(self, view: RunView, draw: Draw) -> Selection:
        held: dict[str, Counts] = view.memories.get(self.actor) or {}
        tasks = sorted(draw.untaken)
        counts = np.array([held.get(task, _NONE) for task in tasks])
        random = stream(view.settings.seed, draw.step, draw.purpose)
        posterior = counts + self.settings.prior
        drawn = np.asarray(random.beta(posterior[:, 0], posterior[:, 1]))
        best: list[int] = np.argsort(-promise(drawn), kind="stable")[: draw.size].tolist()
        evidence = {"drawn": drawn[best], "successes": counts[best, 0], "failures": counts[best, 1]}
        return Selection([Pick(tasks[index], "largest draw", 1.0) for index in best], evidence)

    def remember(self, view: RunView, step: OpenStep) -> dict[str, Counts]:
        earned = step.parts.reward.earned(view, step, step.groups)
        gained: dict[str, Counts] = {}
        for group in step.groups:
            results = [earned[id_].value > 0 for id_ in group.rollouts if id_ in earned]
            if results:
                successes, failures = gained.get(group.task, _NONE)
                gained[group.task] = successes + results.count(True), failures + results.count(False)
        return decayed(view.memories.get(self.actor) or {}, gained, self.settings)
