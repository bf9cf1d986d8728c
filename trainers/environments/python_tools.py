"""The environments `tools` and `trl`, whose tools are Python functions, or the methods of a class written for TRL."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from ...plugins.call_thread import CallThread
from ...plugins.loading import load_object
from ...plugins.parameters import NamedParameters
from ...schemas.errors import USER_CODE_ERRORS, BadInput, describe
from ...schemas.facts import Task
from ...schemas.settings import EnvSettings, as_list
from ...schemas.values import Message, to_json
from .adapter import Score
from .function_schema import FunctionSchema
from .protocol import opening_messages
from .reward_function import as_score, row_of
from .tool_loop import (
    Tool,
    ToolAdapter,
    ToolEnvironment,
    ToolFailed,
    ToolOptions,
    require_distinct,
    text_of_blocks,
    with_observation,
)

_BLOCK_TYPES = ("text", "image", "audio", "video")


async def _result_of(thread: CallThread, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return await thread.call(function, **arguments)
    except USER_CODE_ERRORS as error:
        raise ToolFailed(describe(error)) from error


def _as_text(result: Any) -> str:
    """A result as TRL gives it to the model: by `str`, unless it is a list of content blocks."""
    items = result if isinstance(result, list) else []
    is_blocks = items and all(isinstance(item, dict) and item.get("type") in _BLOCK_TYPES for item in items)
    return text_of_blocks(result) if is_blocks else str(result)


class _FunctionOptions(ToolOptions):
    functions: Annotated[list[str], BeforeValidator(as_list), Field(min_length=1)]


class FunctionsAdapter(ToolAdapter):
    """`tools`: plain or async functions."""

    options_type = _FunctionOptions

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        setting = f"{where}.options.functions"
        self.functions: list[tuple[str, Callable[..., Any], FunctionSchema]] = []
        for reference in self.options.functions:
            function = load_object(reference, setting, folder)
            if not callable(function) or inspect.isclass(function):
                raise BadInput(f"{setting}: {reference} is not a function. For a class of tools, use the name 'trl'.")
            name = reference.partition(":")[2].rpartition(".")[2]
            self.functions.append((reference, function, FunctionSchema(function, name, f"{setting}: {reference}")))
        require_distinct((schema.schema["name"], reference) for reference, _, schema in self.functions)

    def make(self) -> ToolEnvironment:
        return _Functions(self)


class _Functions(ToolEnvironment):
    _adapter: FunctionsAdapter

    async def _open(self, task: Task, seed: int) -> tuple[Sequence[Tool], list[Message]]:
        tools = [
            Tool(schema.schema, partial(self._call, function, schema), reference)
            for reference, function, schema in self._adapter.functions
        ]
        return tools, opening_messages(task)

    async def _call(self, function: Callable[..., Any], schema: FunctionSchema, arguments: dict[str, Any]) -> str:
        try:
            checked = schema.checked(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
            raise ToolFailed(f"the arguments do not fit. {'; '.join(problems)}.") from None
        result = await _result_of(self._thread, function, checked)
        if isinstance(result, dict | list | tuple | BaseModel):
            with suppress(ValueError, TypeError):
                return to_json(result)
        return str(result)


class _TrlOptions(ToolOptions):
    factory: str


class TrlAdapter(ToolAdapter):
    """`trl`: what TRL takes as `environment_factory`, which is a callable or a dict of them."""

    options_type = _TrlOptions
    for_the_reward = ("environment",)

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        self._source = f"{where}.options.factory: {self.options.factory}"
        factory = load_object(self.options.factory, f"{where}.options.factory", folder)
        self._factories: Mapping[str | None, Any] = factory if isinstance(factory, Mapping) else {None: factory}
        self._schemas: dict[Any, dict[str, Any]] = {}
        if not self._factories or not all(map(callable, self._factories.values())):
            raise BadInput(f"{self._source} should be a class or a function that makes an instance, or a dict of them.")

    def factory_for(self, task: Task) -> Any:
        return self._factories.get(None) or self._factories.get(task.environment)

    def make(self) -> ToolEnvironment:
        return _TrlInstance(self)

    def problem_with(self, task: Task) -> str | None:
        factory = self.factory_for(task)
        if factory is None:
            return f"its 'environment' should be one of the factory's: {', '.join(map(str, self._factories))}"
        reset = inspect.getattr_static(factory, "reset", None)
        if inspect.isclass(factory) and inspect.isfunction(reset):
            parameters = NamedParameters(partial(reset, None))
            missing = parameters.first_missing(self.reset_arguments(parameters, task))
            if missing:
                return f"{factory.__name__}.reset needs the column {missing!r}"
        return super().problem_with(task)

    def reset_arguments(self, parameters: NamedParameters, task: Task) -> dict[str, Any]:
        """The task's columns. Reading its row made the answer text, and took a `question` as the prompt."""
        row = {"question": task.prompt} | row_of(task)
        if task.environment and None in self._factories:
            row["environment"] = task.environment
        number = {int: int, float: float, "int": int, "float": float}.get(parameters.hints.get("answer"))
        if number and task.answer:
            with suppress(ValueError):
                row["answer"] = number(task.answer)
        return parameters.taken_from(row)

    def why_unscored(self, task: Task) -> str | None:
        factory = self.factory_for(task)
        may_score = not inspect.isclass(factory) or hasattr(factory, "get_reward")
        return None if may_score else super().why_unscored(task)

    def require_ready(self) -> None:
        for factory in self._factories.values():
            try:
                instance = factory()
            except USER_CODE_ERRORS as error:
                raise BadInput(f"{self._source} fails, called with no arguments. {describe(error)}") from error
            self.schemas_of(instance)

    def schemas_of(self, instance: Any) -> list[dict[str, Any]]:
        """The schemas of its tools, which are the public functions of its class."""
        functions = dict(inspect.getmembers(type(instance), inspect.isfunction))
        if "reset" not in functions:
            raise BadInput(f"{self._source} makes a {type(instance).__name__}, which has no reset method.")
        names = [name for name in functions if name not in ("reset", "get_reward") and not name.startswith("_")]
        for name in names:
            if (name, functions[name]) not in self._schemas:
                schema = FunctionSchema(getattr(instance, name), name, f"{self._source}: its method {name}")
                self._schemas[name, functions[name]] = schema.with_return()
        return [self._schemas[name, functions[name]] for name in names]


class _TrlInstance(ToolEnvironment):
    _adapter: TrlAdapter

    async def _open(self, task: Task, seed: int) -> tuple[Sequence[Tool], list[Message]]:
        instance = self._instance = await self._thread.call(self._adapter.factory_for(task))
        schemas = self._adapter.schemas_of(instance)
        tools = [Tool(schema, partial(self._call, schema["name"]), type(instance).__name__) for schema in schemas]
        arguments = self._adapter.reset_arguments(NamedParameters(instance.reset), task)
        observation = await self._thread.call(instance.reset, **arguments)
        return tools, with_observation(task, "" if observation is None else _as_text(observation), separator="")

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        return _as_text(await _result_of(self._thread, getattr(self._instance, name), arguments))

    async def _own_scores(self) -> list[Score]:
        if not hasattr(self._instance, "get_reward"):
            return []
        return [as_score(await self._thread.call(self._instance.get_reward), "get_reward()")]

    def _offered_to_the_reward(self, messages: list[Message]) -> dict[str, Any]:
        return super()._offered_to_the_reward(messages) | {"environment": self._instance}
