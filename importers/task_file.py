import os
from pathlib import Path

from ..schemas.errors import BadInput
from ..schemas.task_rows import TaskSet
from .text import json_records, read_text


def read_tasks(path: str | os.PathLike[str]) -> TaskSet:
    """JSON Lines, or a JSON list: `id`, `prompt` (or `question`), `answer`, `types`, `rubrics`; the rest is `data`."""
    file = Path(path)
    tasks = TaskSet()
    for place, record in json_records(read_text(file), file):
        tasks.add(record, place)
    if not tasks.tasks:
        raise BadInput(f"{file} holds no tasks.")
    return tasks
