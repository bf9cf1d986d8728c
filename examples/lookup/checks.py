"""The demo's judge. A model of 135M parameters judges no better than chance, so this one is code."""

import re

from rubricdb.schemas import Rollout, Rubric, Task


def check(task: Task, rollout: Rollout, rubric: Rubric) -> bool | None:
    got_a_result = rollout.messages[-2]["content"].startswith("Result:")
    if not got_a_result:
        return None
    if rubric.id == "gives-the-unit":
        return re.search(rf"\b{task.answer} {task.data['unit']}\b", rollout.answer) is not None
    if rubric.id == "ends-its-turn":
        return not rollout.truncated
    return NotImplemented
