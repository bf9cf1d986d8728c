"""Gives tasks their types, from a list that the user wrote."""

from collections.abc import Sequence

from ...plugins.worker import all_settled
from ...schemas.calls import TaskType, Typing
from ...schemas.errors import CallFailed
from ...schemas.facts import ModelCall, Task
from .completions import Question
from .endpoint import ask
from .judge import LlmJudge
from .prompting import as_data, filled, ids_schema, json_reply, record_schema
from .replies import last_with, texts_of
from .transcript import task_text

_LONGEST_TASK = 12_000
_MOST_NEAREST = 5
_NAMES_SHOWN = ("skills", "files")
_FORM = json_reply('{"types": ["a type\'s id"], "nearest": ["a type\'s id"]}')
_SECOND_PASS = "None of the types matched at first reading, and these came nearest. Put the best of them in `types`."


class LlmTyper:
    def __init__(self, judge: LlmJudge, types: Sequence[TaskType]) -> None:
        self._judge = judge
        self._types = types
        self._fingerprint = judge.fingerprint_of("type", more=list(types))
        self.label = f"model {judge.settings.model} ({self._fingerprint})"

    def type_tasks(self, tasks: Sequence[Task]) -> list[Typing]:
        return all_settled(map(self._typing, tasks))

    async def _typing(self, task: Task) -> Typing:
        calls: list[ModelCall] = []
        try:
            matching, nearest = await self._pass(task, self._types, "", calls)
            if nearest and not matching:
                offered = [kind for kind in self._types if kind.id in nearest]
                matching, _ = await self._pass(task, offered, _SECOND_PASS, calls)
        except CallFailed as error:
            return Typing([], str(error), calls)
        return Typing(matching, None, calls)

    async def _pass(
        self, task: Task, types: Sequence[TaskType], remark: str, calls: list[ModelCall]
    ) -> tuple[list[str], list[str]]:
        ids = [kind.id for kind in types]

        def read(reply: str) -> tuple[list[str], list[str]] | None:
            record = last_with(reply, "types", "nearest") or {}
            named = [{name.casefold() for name in texts_of(record.get(key))} for key in ("types", "nearest")]
            matching, nearest = ([id_ for id_ in ids if id_.casefold() in names] for names in named)
            return (matching, nearest) if matching or nearest or (record and not any(named)) else None

        # Of files, the paths alone: their contents may be the tests.
        names = {key: texts_of(_names_in(task.data[key])) for key in _NAMES_SHOWN if key in task.data}
        prompt = filled(
            self._judge.prompts["type"],
            types=as_data("types", (kind.model_dump(exclude_defaults=True) for kind in types)),
            task=as_data("task", [{"instructions": task_text(task, _LONGEST_TASK), **names}]),
        )
        schema = record_schema(types=ids_schema(ids, len(ids)), nearest=ids_schema(ids, _MOST_NEAREST))
        question = Question("\n\n".join(filter(None, [prompt, remark, _FORM])), schema)
        call_info = ModelCall(purpose="type", fingerprint=self._fingerprint)
        return await ask(self._judge.endpoint, question, read, call_info, calls)


def _names_in(value: object) -> object:
    return list(value) if isinstance(value, dict) else value
