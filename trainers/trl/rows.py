"""A dataset's rows as tasks, and their prompts with and without guidance."""

from typing import Any

from ...schemas.errors import BadInput
from ...schemas.secrets import masked
from ...schemas.storable import storable
from ...schemas.task_row import last_question
from ...schemas.task_rows import DatasetTask
from ...schemas.validation import validated
from ...schemas.values import Message, to_json
from ..rollouts.chat import with_system_text
from .supported import no_such_column

Row = dict[str, Any]
Prompt = str | list[Message]
_TYPE_COLUMNS = ("types", "task_type", "type")


def as_messages(given: Prompt, role: str) -> list[Message]:
    return [{"role": role, "content": given}] if isinstance(given, str) else storable(given)


def _types(data: Row) -> list[str]:
    given = next((data[name] for name in _TYPE_COLUMNS if data.get(name) is not None), [])
    return [
        str(one) for one in (given if isinstance(given, list) else [given]) if isinstance(one, str | int) and one != ""
    ]


def task_of(row: Row, column: str | None, secrets: list[str]) -> DatasetTask:
    data = masked(storable(row), secrets)
    fields: Row = {"types": _types(data)}
    if column is not None:
        if column not in data:
            raise no_such_column(column, list(data))
        if not isinstance(data[column], str | int | float) or data[column] == "":
            raise BadInput(f"task={column!r}: a task's id is text or a number, and a row has {data[column]!r:.80}.")
        fields["id"] = str(data[column])
    prompt, answer = data.pop("prompt", None) or "", data.pop("answer", None)
    fields |= {"prompt": prompt} if isinstance(prompt, str) else {"prompt": last_question(prompt), "messages": prompt}
    fields["answer"] = answer if answer is None or isinstance(answer, str) else to_json(answer)
    data.pop(column, None)
    return validated(DatasetTask, fields | {"data": data}, "A row of the dataset")


def guided(prompt: Prompt, guidance: str) -> Prompt:
    return f"{guidance}\n\n{prompt}" if isinstance(prompt, str) else with_system_text(prompt, guidance)


def unguided(shown: Prompt, plain: Prompt) -> Prompt:
    """`shown` without its guidance. It may have gained an observation or an image since it was made from `plain`."""
    if isinstance(shown, str) or isinstance(plain, str):
        return plain
    return [*(one for one in plain[:1] if one.get("role") == "system"), *shown[1:]]
