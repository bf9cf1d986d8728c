"""Deduplicates the tasks and rubrics that TRL's batches bring."""

import logging
from collections.abc import Iterable
from functools import cached_property

from ...schemas.facts import Rubric, Task
from .past import Past
from .sampler import TrlSampler

logger = logging.getLogger("rubricdb")


class Unrecorded:
    """Of the tasks and reward functions that TRL meets, those that the run lacks. The first of each id is kept."""

    def __init__(self, sampler: TrlSampler, past: Past) -> None:
        self._sampler = sampler
        self._past = past
        self._prompts: dict[str, int] = {}
        self._has_warned = self._has_rubrics = False

    @cached_property
    def _earlier_tasks(self) -> set[str]:
        return self._past.ids(Task)

    def take_as_recorded(self, tasks: Iterable[Task]) -> None:
        self._prompts |= {task.id: hash(task.prompt) for task in tasks}

    def tasks(self, met: Iterable[Task]) -> list[Task]:
        new = []
        for task in met:
            if task.id not in self._prompts and task.id not in self._earlier_tasks:
                new.append(task)
            if self._prompts.setdefault(task.id, hash(task.prompt)) != hash(task.prompt) and not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "Rows with different prompts have the task id %r, and count as one task. Training and held-out "
                    "tasks share one set of ids.",
                    task.id,
                )
        return new

    def rubrics(self) -> list[Rubric]:
        if self._has_rubrics:
            return []
        self._has_rubrics = True
        known = self._past.ids(Rubric)
        functions = self._sampler.functions.by_name.values()
        return [function.as_pair().as_rubric() for function in functions if function.name not in known]
