"""The environment `mcp`: the tools of MCP servers, over stdio or streamable HTTP."""

import asyncio
import os
import shlex
from collections.abc import Sequence
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ...plugins.servers import read_key
from ...plugins.worker import settled
from ...schemas.errors import BadInput, missing_extra, suggest
from ...schemas.facts import Task
from ...schemas.secrets import named_secrets
from ...schemas.settings import EnvSettings, Variable, as_list
from ...schemas.validation import validated
from ...schemas.values import Frozen, Message
from .protocol import opening_messages
from .tool_loop import Tool, ToolAdapter, ToolEnvironment, ToolOptions, require_distinct

if TYPE_CHECKING:
    from .mcp_connection import Connection


class _Server(Frozen):
    """One server, with the keys that MCP clients' config files use."""

    command: Annotated[list[str], Field(min_length=1)] | str | None = None
    args: list[str] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = "."
    url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    headers: dict[str, str] = Field(default_factory=dict)
    api_key_env: Variable | None = None
    type: Literal["stdio", "http", "streamable-http"] | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("a server has either a 'command' or a 'url'")
        misplaced = self.model_fields_set & ({"args", "env", "cwd"} if self.url else {"headers"})
        if misplaced:
            raise ValueError(f"{min(misplaced)!r} does not go with a {'url' if self.url else 'command'!r}")
        return self

    def words(self, folder: Path) -> list[str]:
        """The command line. A string alone is split as a shell would, unless it names a file."""
        if not isinstance(self.command, str):
            return [*(self.command or ()), *self.args]
        is_one_word = self.args or os.path.isfile(folder / self.cwd / self.command)  # noqa: PTH113  It may be too long.
        return [self.command, *self.args] if is_one_word else shlex.split(self.command)


def _by_name(servers: Any) -> Any:
    """Servers as a table by name. Those of a list are named by their place."""
    if isinstance(servers, dict) and any(isinstance(servers.get(key), str | list) for key in ("command", "url")):
        servers = [servers]
    return {str(place): server for place, server in enumerate(servers)} if isinstance(servers, list) else servers


class _McpOptions(ToolOptions):
    servers: Annotated[dict[str, Any], BeforeValidator(_by_name), Field(min_length=1)]
    hidden: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=list)


def _with_variables_read(values: dict[str, str], where: str) -> dict[str, str]:
    """The values, where `NAME_env = "VARIABLE"` gives NAME the value of that environment variable."""
    read = {}
    for name, value in values.items():
        if name.endswith("_env") and not os.environ.get(value):
            raise BadInput(f"{where}.{name}: the environment variable that it names is not set.")
        read[name.removesuffix("_env")] = os.environ[value].strip() if name.endswith("_env") else value
    return read


class McpAdapter(ToolAdapter):
    """`mcp`: each rollout starts the servers that have a `command`, and connects to those that have a `url`."""

    options_type = _McpOptions

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        places = {f"{where}.options.servers.{name}": server for name, server in self.options.servers.items()}
        self._servers = {place: validated(_Server, server, place, "option") for place, server in places.items()}

    def make(self) -> ToolEnvironment:
        return _McpServers(self)

    def require_ready(self) -> None:
        try:
            import_module(".mcp_connection", __package__)
        except ImportError:  # Also with mcp 1, which other packages pin.
            raise BadInput(missing_extra(["mcp 2.4 or later"], "mcp")) from None
        settled(self._try_servers())

    async def _try_servers(self) -> None:
        try:
            async with AsyncExitStack() as resources:
                tools = await self.connect(resources, self.settings.timeout_s)
        except ConnectionError as error:
            raise BadInput(str(error)) from None
        require_distinct((tool.schema["name"], tool.source) for tool in tools)
        if all(tool.is_hidden for tool in tools):
            raise BadInput(f"{self.where}.options.servers: they have no tool for the policy.")

    async def connect(self, resources: AsyncExitStack, timeout_s: float | None = None) -> list[Tool]:
        """The tools of all servers, whose connections last until `resources` is closed."""
        tools: list[Tool] = []
        for place, server in self._servers.items():
            connection = self._connection_to(server, place)
            resources.push_async_callback(connection.close)
            try:
                async with asyncio.timeout(timeout_s):
                    tools += await connection.open()
            except TimeoutError as error:
                raise connection.failure(error) from None
        names = [tool.schema["name"] for tool in tools]
        for name in self.options.hidden:
            if name not in names:
                raise BadInput(f"{self.where}.options.hidden: no server has a tool {name!r}.{suggest(name, names)}")
        return [tool._replace(is_hidden=tool.schema["name"] in self.options.hidden) for tool in tools]

    def _connection_to(self, server: _Server, place: str) -> "Connection":
        from .mcp_connection import HttpConnection, StdioConnection

        key = read_key(server.api_key_env, place)
        variables = _with_variables_read(server.env, f"{place}.env")
        headers = _with_variables_read(server.headers, f"{place}.headers")
        secrets = named_secrets(server.model_dump(), os.environ)
        if server.url:
            bearer = {"Authorization": f"Bearer {key}"} if key else {}
            return HttpConnection(place, secrets, server.url, headers | bearer)
        if server.api_key_env and key:
            variables[server.api_key_env] = key
        return StdioConnection(place, secrets, server.words(self.folder), variables, self.folder / server.cwd)


class _McpServers(ToolEnvironment):
    _adapter: McpAdapter

    async def _open(self, task: Task, seed: int) -> tuple[Sequence[Tool], list[Message]]:
        return await self._adapter.connect(self._resources), opening_messages(task)
