"""Records TRL's evaluations, which no rule reads."""

from collections.abc import Sequence

from ...ledger.run import Run
from ...schemas.facts import Rollout, Rubric, Task
from .past import Past
from .sampler import Sampled, TrlSampler


class HeldOut:
    def __init__(self, sampler: TrlSampler, run: Run, past: Past) -> None:
        self._sampler = sampler
        self._run = run
        self._past = past
        self._next_slot: int | None = None

    def record(self, sampled: Sequence[Sampled], step: int, tasks: list[Task], rubrics: list[Rubric]) -> list[Rollout]:
        """Records held-out samples. A second evaluation of the same weights adds its own to those of the first."""
        prefix = f"eval-{step}"
        first = self._past.next_slot(prefix, step) if self._next_slot is None else self._next_slot
        rollouts = list(self._sampler.rollouts(sampled, prefix, first, step=step, split="eval", policy_version=step))
        self._next_slot = first + len({rollout.group for rollout in rollouts})
        judged = zip(rollouts, sampled, strict=True)
        verdicts = [one for rollout, own in judged for one in self._sampler.functions.verdicts(rollout, own.values)]
        self._run.record(rollouts, verdicts, tasks=tasks, rubrics=rubrics)
        return rollouts

    def flush(self) -> None:
        """Ends an evaluation, and commits it."""
        self._next_slot = None
        self._run.flush()
