"""The lookup task with a reward that was made to be sparse, and a judge in code for its five rubrics.

The reward asks for five things at once, and the prompt for only two of them, so the starting model never earns it.
"""

import re
from collections.abc import Callable
from typing import Any

from rubricdb.schemas import Rollout, Rubric, Task
from rubricdb.trainers import Step
from rubricdb.trainers.environments.lookup import Lookup

# What the answer must do once the tool has returned a value, by rubric.
DEMANDS: dict[str, Callable[[Task, str], bool]] = {
    "gives-the-value": lambda task, answer: re.findall(r"\d+", answer) == [task.answer],
    "gives-the-unit": lambda task, answer: f"{task.answer} {task.data['unit']}" in answer,
    "names-the-subject": lambda task, answer: task.data["key"] in answer,
    "mentions-the-lookup": lambda _, answer: re.search(r"(?i)\blook(ed|ing)? ?(it )?up", answer) is not None,
}


class SparseLookup(Lookup):
    """Rewards the right call, followed by an answer that meets every demand."""

    async def reset(self, task: Task, seed: int) -> list[dict[str, Any]]:
        self.task = task
        return await super().reset(task, seed)

    async def step(self, message: dict[str, Any]) -> Step:
        step = await super().step(message)
        if not step.reward:
            return step
        meets_all = all(is_met(self.task, message["content"]) for is_met in DEMANDS.values())
        return Step(reward=float(meets_all), done=True)


def check(task: Task, rollout: Rollout, rubric: Rubric) -> bool | None:
    """The judge. The rubrics on the answer do not apply to a rollout that never got the tool's result."""
    got_a_result = rollout.messages[-2]["content"].startswith("Result:")
    if rubric.id == "calls-the-tool":
        return got_a_result
    if rubric.id not in DEMANDS:
        return NotImplemented
    return DEMANDS[rubric.id](task, rollout.answer) if got_a_result else None
