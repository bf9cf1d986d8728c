"""What a task tells its simulated user, and nobody else."""

from collections.abc import Iterator
from typing import Any

from ...schemas.facts import Task
from ...schemas.task_fields import is_blank, value_at
from ...schemas.values import is_dict, is_list

# tau2-bench has the first alone. VitaBench has a profile there, and what the user wants in the last.
SCENARIO_FIELDS = ("user_scenario", "scenario", "instructions")


def _facts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each value that is not blank, with the name that it stands under."""
    if is_dict(value):
        for key, member in value.items():
            yield from _facts(member, key)
    elif is_list(value):
        for item in value:
            yield from _facts(item, name)
    elif not is_blank(value) and str(value).strip():
        yield name, str(value).strip()


def _facts_of(task: Task) -> list[tuple[str, str]]:
    if task.parent is not None:  # The Generator wrote it, and its data are those of another task.
        return [("what you ask for", task.prompt)]
    return [fact for name in SCENARIO_FIELDS for fact in _facts(value_at(task.data, name), name)]


def scenario_of(task: Task) -> str:
    """The task's scenario as text. Empty if it has none."""
    return "\n".join(f"{name}: {text}" for name, text in _facts_of(task))


def has_its_own_opening(task: Task) -> bool:
    """Whether the task gives the user's first words. A prompt that only repeats the scenario is not those."""
    if task.messages:
        return task.messages[-1].get("role") == "user"
    gist = max((text for _, text in _facts_of(task)), key=len, default="")
    return bool(task.prompt.strip()) and (task.parent is not None or gist not in task.prompt)
