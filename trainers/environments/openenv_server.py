"""The environment `openenv`: an episode on an OpenEnv server, whose `/schema` says how a reply becomes an action."""

import json
import re
import threading
from collections.abc import Sequence
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from pydantic import BeforeValidator, Field

from ...plugins.servers import read_key
from ...schemas.errors import BadInput, describe, missing_extra
from ...schemas.facts import Task
from ...schemas.settings import EnvSettings, Variable, as_list
from ...schemas.thinking import without_thinking
from ...schemas.values import JsonObject, Message, is_dict, to_json
from .adapter import Score
from .protocol import Step
from .reward_function import as_score, row_of, summed
from .tool_loop import (
    Tool,
    ToolAdapter,
    ToolEnvironment,
    ToolFailed,
    ToolOptions,
    has_checkable_answer,
    text_of_blocks,
    with_observation,
)

_AS_A_TOOL = "tool"
_ACTION_TOOL = "act"
_NO_SUCH_ROUTE = (400, 404, 405, 426)


class _OpenEnvOptions(ToolOptions):
    url: Annotated[str, Field(pattern=r"^(http|ws)s?://[^\s?#]+$")]
    api_key_env: Variable | None = None
    action: str | None = None
    observation: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)
    reset: JsonObject = Field(default_factory=dict)


class _Actions(NamedTuple):
    """How the policy acts: its reply is the action's `field`, or the action is one `tool`, or the server has tools."""

    field: str | None = None
    tool: dict[str, Any] | None = None

    @property
    def lists_tools(self) -> bool:
        return self.field is None and self.tool is None


def _actions_of(schema: dict[str, Any], chosen: str | None, setting: str) -> _Actions:
    fields = {name: field for name, field in schema.get("properties", {}).items() if name != "metadata"}
    if chosen in fields or (not schema and chosen not in (None, _AS_A_TOOL)):
        return _Actions(field=chosen)
    if chosen not in (None, _AS_A_TOOL):
        raise BadInput(f"{setting}: should be {_AS_A_TOOL!r} or one of the action's fields: {', '.join(fields)}.")
    kind = fields.get("type", {}).get("const")
    if chosen is None and (not fields or kind in ("list_tools", "call_tool")):
        return _Actions()
    needed = schema.get("required") or list(fields)
    if chosen is None and len(needed) == 1 and _is_free_text(fields.get(needed[0], {})):
        return _Actions(field=needed[0])
    parameters = {key: schema[key] for key in ("required", "$defs") if key in schema}
    parameters = {"type": "object", "properties": fields, **parameters}
    description = schema.get("description") or "Takes an action in the environment."
    return _Actions(tool={"name": _ACTION_TOOL, "description": description, "parameters": parameters})


def _is_free_text(field: dict[str, Any]) -> bool:
    kinds = [one for one in field.get("anyOf", [field]) if one.get("type") != "null"]
    return len(kinds) == 1 and kinds[0].get("type") == "string" and not kinds[0].keys() & {"enum", "const"}


class OpenEnvAdapter(ToolAdapter):
    """`openenv`: each rollout is one session on the server."""

    options_type = _OpenEnvOptions

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        self.url = re.sub("^ws", "http", self.options.url).rstrip("/").removesuffix("/ws")
        self._actions: _Actions | None = None
        self._lock = threading.Lock()

    def headers(self) -> dict[str, str]:
        key = read_key(self.options.api_key_env, f"{self.where}.options")
        return {"Authorization": f"Bearer {key}"} if key else {}

    def make(self) -> ToolEnvironment:
        return _Episode(self)

    def problem_with(self, task: Task) -> str | None:
        return None  # The server may give the prompt.

    def why_unscored(self, task: Task) -> str | None:
        return None  # The server may give one.

    def require_ready(self) -> None:
        try:
            from .openenv_session import why_unreachable
        except ImportError:
            raise BadInput(missing_extra(["websockets"], "openenv")) from None
        if not self._action_schema():
            problem = why_unreachable(self.url, self.headers(), self.settings.timeout_s)
            if problem:
                raise BadInput(f"{self.where}.options.url: no OpenEnv server answers at {problem}")
        if self.actions().field and self.settings.user:
            raise BadInput(
                f"{self.where}.user: the user would get the replies, which this OpenEnv server takes as actions. "
                f"Set {self.where}.options.action = {_AS_A_TOOL!r}."
            )

    def actions(self) -> _Actions:
        with self._lock:
            if self._actions is None:
                self._actions = _actions_of(self._action_schema(), self.options.action, f"{self.where}.options.action")
            return self._actions

    def _action_schema(self) -> dict[str, Any]:
        """Empty if the server has only its WebSocket."""
        request = Request(f"{self.url}/schema")
        for name, value in self.headers().items():
            request.add_unredirected_header(name, value)
        try:
            with urlopen(request, timeout=self.settings.timeout_s) as response:
                return dict(json.load(response)["action"])
        except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
            if isinstance(error, HTTPError) and error.code in _NO_SUCH_ROUTE:
                return {}
            problem = f"no OpenEnv server answers at {request.full_url}. {describe(error)}"
            raise BadInput(f"{self.where}.options.url: {problem}") from None


class _Episode(ToolEnvironment):
    _adapter: OpenEnvAdapter

    async def _open(self, task: Task, seed: int) -> tuple[Sequence[Tool], list[Message]]:
        from .openenv_session import Session

        adapter = self._adapter
        self._actions = await self._thread.call(adapter.actions)
        self._rewards: list[Score] = []
        self._session = Session(adapter.url, adapter.headers())
        self._resources.push_async_callback(self._session.close)
        row = row_of(task)
        row.pop("id")
        first = await self._session.reset({"seed": seed} | adapter.options.reset | row, adapter.settings.timeout_s / 2)
        tools = [Tool(self._actions.tool, self._act, adapter.url)] if self._actions.tool else []
        if self._actions.lists_tools:
            tools = await self._list_tools()
        return tools, with_observation(task, self._text_of(first["observation"]), separator="\n\n")

    async def _list_tools(self) -> list[Tool]:
        from .openenv_session import ServerError

        try:
            observation: dict[str, Any] = (await self._session.step({"type": "list_tools"}))["observation"]
        except ServerError as error:
            observation = {"error": str(error)}
        if not observation.get("tools"):
            raise BadInput(
                f"the OpenEnv server lists no tools ({observation!r:.300}), and its /schema gives no action. "
                f"Name the field that a reply fills as {self._adapter.where}.options.action"
            )
        tools = []
        for tool in observation["tools"]:
            parameters = tool.get("input_schema") or {"type": "object"}
            schema = {"name": tool["name"], "description": tool.get("description") or "", "parameters": parameters}
            tools.append(Tool(schema, partial(self._call, tool["name"]), self._adapter.url))
        return tools

    async def step(self, message: Message) -> Step:
        if self._actions.field is None:
            return await super().step(message)
        try:
            text = await self._act({self._actions.field: without_thinking(message.get("content") or "").strip()})
        except ToolFailed as error:
            text = f"Error: {error}"
        return Step([{"role": "user", "content": text}] if text or not self._is_over else [], done=self._is_over)

    async def _take(self, action: dict[str, Any]) -> dict[str, Any]:
        """Sends an action, notes its reward, and returns the observation."""
        from .openenv_session import ServerError

        try:
            result = await self._session.step(action)
        except ServerError as error:
            is_a_tools = self._actions.lists_tools and error.code == "EXECUTION_ERROR"
            if error.code == "VALIDATION_ERROR" or is_a_tools:
                raise ToolFailed(str(error)) from None
            raise
        if result.get("reward") is not None:
            self._rewards.append(as_score(result["reward"], "the OpenEnv server"))
        self._is_over = bool(result.get("done"))
        return result["observation"]

    async def _act(self, action: dict[str, Any]) -> str:
        return self._text_of(await self._take(action))

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        observation = await self._take({"type": "call_tool", "tool_name": name, "arguments": arguments})
        error = observation.get("error")
        if is_dict(error) and error.get("error_type") == "transport_error":
            raise ConnectionError(f"the OpenEnv server cannot reach its tool {name}: {error.get('message')}")
        if error:
            raise ToolFailed(error.get("message") if is_dict(error) else error)
        if "result" not in observation:
            return self._text_of(observation)
        result = observation["result"]
        if not is_dict(result) or not isinstance(result.get("content"), list):
            return _as_text(result)
        if result.get("is_error"):
            raise ToolFailed(text_of_blocks(result["content"]))
        return text_of_blocks(result["content"])

    def _text_of(self, observation: dict[str, Any]) -> str:
        """What the policy reads of an observation: one field as it is, or several as JSON."""
        chosen = self._adapter.options.observation
        missing = [name for name in chosen if name not in observation]
        if missing and not self._actions.lists_tools:
            setting = f"{self._adapter.where}.options.observation"
            raise BadInput(f"{setting}: there is no field {missing[0]!r}, only {', '.join(observation)}.")
        names = chosen or [name for name in observation if name != "metadata"]
        shown = {name: observation[name] for name in names if observation.get(name) not in (None, "", [], {})}
        values = list(shown.values())
        if len(values) == 1 and isinstance(values[0], str):
            return values[0]
        return to_json(shown) if shown else ""

    async def _own_scores(self) -> list[Score]:
        if self._rewards:
            return [summed(self._rewards)]
        is_left_to_the_answer = self._actions.lists_tools and has_checkable_answer(self._task)
        # A rollout that never acts must not escape with no reward.
        return [] if is_left_to_the_answer or self._adapter.reward else [Score(0.0)]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)
