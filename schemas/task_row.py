"""One row of a task file, or one dict, as a task with its rubrics."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .errors import BadInput, suggest
from .facts import Task
from .pair import Pair, pair_list
from .task_fields import (
    Found,
    field_of,
    first_found,
    is_blank,
    key_named,
    parsed,
    parsed_json,
    plain_name,
    unread_fields,
    value_at,
)
from .task_rubrics import RUBRIC_FIELDS, GivenRubrics, call_pair, find_rubrics, listed, own_pair, rubrics_in
from .validation import validated
from .values import LONGEST_NAME, Message, is_dict, is_list, is_mapping, to_json

TASK_FIELDS = ("id", "prompt", "messages", "answer", "types", "rubrics", "expected_tools", "environment", "data")
_ALIASES = {"question": "prompt", "type": "types", "task_type": "types", "env": "environment"}
_ONLY_AS = {"data": Mapping, "environment": str}  # Anything else under these names is the task's data.
_IN_METADATA = ("rubrics", "expected_tools", "task_type")
# Where public sets keep what a row does not give under our names. These fields stay in the task's data too.
_PROMPT_PATH = "responses_create_params.input"
_ID_PATHS = ("prompt_id", "uuid", "task_id")
_ANSWER_PATHS = ("reference_answer", "reward_model.ground_truth")
_THEME = "theme:"
_LIKE_MESSAGES = re.compile(r"""\s*\[\s*\{\s*['"](role|content)['"]\s*:""")


@dataclass
class TaskRow:
    """What a row holds. `source_id` is a field such as `prompt_id`, which names the task if no other row has it too."""

    task: Task
    pairs: list[Pair]
    source_id: Found | None
    unread: list[Found]
    unread_in_rubrics: list[Found]
    rubrics: list[Any]  # As the row gives them.
    is_request: bool  # NeMo Gym's row, which is played even if it repeats another.

    def as_repeat(self, number: int) -> "TaskRow":
        """The same row as a task of its own, with `#number` after its id."""
        task = self.task.model_copy(update={"id": f"{self.task.id}#{number}"})
        pairs = [pair.model_copy(update={"task": task.id}) for pair in self.pairs]
        source_id = self.source_id and Found(self.source_id.path, f"{self.source_id.value}#{number}")
        return replace(self, task=task, pairs=pairs, source_id=source_id)


def last_question(messages: list[Message]) -> str:
    """The text of the user's last message."""
    content = next((one.get("content") for one in reversed(messages) if one.get("role") == "user"), None)
    parts = content if is_list(content) else [{"text": content}]
    return "".join(str(part.get("text") or "") for part in parts if is_dict(part))


def _name_of(key: Any) -> str:
    name = str(key).strip().casefold()
    return _ALIASES.get(name, name)


def _is_empty(key: Any, value: Any) -> bool:
    return value is None or (isinstance(value, str | list) and not value and _name_of(key) != "answer")


def _flattened(row: Mapping[str, Any], *, has_prompt: bool) -> dict[str, Any]:
    """The row with ECR-Bench's `query` as its prompt, and fields lifted out of `metadata`. Its own fields win."""
    row = {key: parsed_json(value) if _name_of(key) == "metadata" else value for key, value in row.items()}
    names = {_name_of(key) for key, value in row.items() if not _is_empty(key, value)}
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if _name_of(key) in TASK_FIELDS and _is_empty(key, value):
            continue
        if _name_of(key) == "query" and not has_prompt and not names & {"prompt", "messages"}:
            key = "prompt"
        elif _name_of(key) == "metadata" and is_mapping(value):
            lifted = [name for name in value if str(name).strip().casefold() in _IN_METADATA]
            flat |= {name: value[name] for name in lifted if _name_of(name) not in names}
            value = {name: item for name, item in value.items() if name not in lifted or _name_of(name) in names}
        flat[key] = value
    return flat


def _fields_and_data(row: Mapping[str, Any], columns: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields that a map or their own names give, and all the others. A made-up id is a hash of these."""
    mapped = {name: path for name, path in columns.items() if name in TASK_FIELDS}
    fields = {name: value_at(row, path) for name, path in mapped.items()}
    renamed = {key_named(row, path) for path in mapped.values()}
    has_prompt = "prompt" in mapped or "messages" in mapped
    if has_prompt:
        fields = {"prompt": None, "messages": None} | fields
    data: dict[str, Any] = {}
    others = {key: value for key, value in row.items() if key not in renamed}
    for key, value in _flattened(others, has_prompt=has_prompt).items():
        name = _name_of(key)
        if name not in TASK_FIELDS or name in fields or not isinstance(value, _ONLY_AS.get(name, object)):
            data[key] = value
        elif value != "":
            fields[name] = value
    return {name: value for name, value in fields.items() if not _is_empty(name, value) and value != ""}, data


def _as_answer(value: Any) -> Any:
    return to_json(value) if isinstance(value, bool | list | dict) else value


def _no_prompt(row: Mapping[str, Any], columns: Mapping[str, str], where: str) -> BadInput:
    names = [str(key) for key in row]
    has = f"The row has: {', '.join(names):.300}."
    column = columns.get("prompt") or columns.get("messages")
    if column:
        return BadInput(f"{where}: the map's prompt, {column!r}, is missing or blank.{suggest(column, names)} {has}")
    for name in names:
        if _name_of(name) == "prompt" and is_blank(row[name]):
            return BadInput(f"{where}: the task's {name!r} is blank.")
    near = next((name for name in names if suggest(name, ["prompt", "question"]) and not is_blank(row[name])), None)
    hint = f" Is {near!r} meant to be it?" if near else ""
    return BadInput(f"{where}: the task has no 'prompt' (or 'question').{hint} {has} A map can name the prompt's.")


def _is_for_a_simulated_user(data: Mapping[str, Any]) -> bool:
    """Whether the row is like tau2-bench's and VitaBench's, which have no prompt, since their user speaks first."""
    has_the_field = "user_scenario" in map(plain_name, data)
    return has_the_field and first_found(data, ("user_scenario", "instructions")) is not None


def _bare_task(fields: dict[str, Any], data: dict[str, Any], where: str) -> Task:
    fields = {name: value for name, value in fields.items() if name not in ("rubrics", "expected_tools")}
    if isinstance(fields.get("prompt"), list):
        fields["messages"] = fields.pop("prompt")
    fields["messages"] = parsed(fields.get("messages"))
    fields["answer"] = _as_answer(fields.get("answer"))
    fields["types"] = parsed(fields.get("types", []))
    if isinstance(fields["types"], str | int):
        fields["types"] = [fields["types"]]
    own_data = parsed(fields.get("data", {}))
    fields["data"] = {**data, **own_data} if is_mapping(own_data) else own_data
    task = validated(Task, fields, where)
    if not all("role" in message for message in task.messages or ()):
        raise BadInput(f"{where}: each of the task's messages needs a 'role'.")
    return task


def _completed(task: Task, data: Mapping[str, Any], columns: Mapping[str, str], read: set[str], where: str) -> Task:
    """The task with what its messages and a public set's fields add. Its id stays as it is."""
    more: dict[str, Any] = {}
    if not task.prompt and task.messages:
        more["prompt"] = last_question(task.messages)
    answer = first_found(data, _ANSWER_PATHS) if task.answer is None and "answer" not in columns else None
    if answer is not None and not any(path.startswith(f"{answer.path}.") for path in read):
        more["answer"] = _as_answer(answer.value)
        read.add(answer.path)
    tags = listed(value_at(data, "example_tags"))  # HealthBench's.
    themes = [tag.removeprefix(_THEME) for tag in tags if isinstance(tag, str) and re.match(f"{_THEME}.", tag)]
    if themes and not task.types and "types" not in columns:
        more["types"] = themes
        read.add("example_tags")
    return validated(Task, dict(task) | more, where) if more else task


def _source_id(data: Mapping[str, Any]) -> Found | None:
    found = first_found(data, _ID_PATHS)
    if found is None or type(found.value) not in (str, int) or len(str(found.value)) > LONGEST_NAME // 2:
        return None
    return Found(found.path, str(found.value))


def _from_cells(fields: dict[str, Any], data: dict[str, Any], where: str) -> None:
    """Parses, in place, the messages and objects that a spreadsheet holds as text."""
    messages = parsed(fields.get("prompt"))
    if is_list(messages) and messages and all(is_dict(one) and "role" in one for one in messages):
        fields["prompt"] = messages
    elif isinstance(messages, str) and _LIKE_MESSAGES.match(messages):
        cause = "It may be cut off, or printed by NumPy, with no commas. Write it as JSON."
        raise BadInput(f"{where}: the prompt starts as a list of messages does, and cannot be parsed. {cause}")
    for key, value in list(data.items()):
        data[key] = parsed(value)
        if _name_of(key) == "data" and isinstance(data[key], Mapping):
            fields["data"] = data.pop(key)


def read_row(row: Any, where: str, columns: Mapping[str, str], *, is_text: bool = False) -> TaskRow:
    """Reads one row. `columns` maps fields to dotted paths, and `is_text` says that the row is a spreadsheet's."""
    if not is_mapping(row):
        raise BadInput(f"{where}: a task is an object with a 'prompt' (or 'question'), not a {type(row).__name__}.")
    fields, data = _fields_and_data(row, columns)
    if is_text:
        _from_cells(fields, data, where)
    read = {field_of(path) for name, path in columns.items() if name in TASK_FIELDS}
    if not str(fields.get("prompt", "")).strip() and not fields.get("messages"):
        request = None if columns.keys() & {"prompt", "messages"} else first_found(data, [_PROMPT_PATH])
        if request is not None:
            fields["prompt"] = request.value
            read.add(request.path)
        elif not _is_for_a_simulated_user(data):
            raise _no_prompt(row, columns, where)
    if "rubrics" in fields:
        rubrics = GivenRubrics(rubrics_in(fields["rubrics"], row, columns))
    else:
        rubrics = GivenRubrics([]) if "rubrics" in columns else find_rubrics(data, columns)
    read.update(rubrics.paths)
    task = _bare_task(fields, data, where)
    task = _completed(task, data, columns, read, where)

    pairs: list[Pair] = []
    unread_in_rubrics: list[Found] = []
    source = rubrics.paths[0] if rubrics.paths else columns.get("rubrics", "rubrics")
    mapped_in_rubrics = {field_of(f"{source}.{columns[name]}") for name in columns.keys() & RUBRIC_FIELDS}
    for number, rubric in enumerate(rubrics.items, 1):
        pair, rest = own_pair(task.id, number, rubric, columns, where)
        pairs.append(pair)
        unread_in_rubrics += unread_fields(rest, mapped_in_rubrics, f"{source}.")
    for number, call in enumerate(listed(fields.get("expected_tools", [])), 1):
        pairs.append(call_pair(task.id, number, call, where))
    has_own_id = "id" in fields or "id" in columns
    return TaskRow(
        task=task,
        pairs=pair_list(pairs, where),
        source_id=None if has_own_id else _source_id(data),
        unread=[*unread_fields(data, read), *unread_fields(fields.get("data"), read, "data.")],
        unread_in_rubrics=unread_in_rubrics,
        rubrics=rubrics.items,
        is_request=_PROMPT_PATH in read,
    )
