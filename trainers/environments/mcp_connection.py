"""One rollout's connection to one MCP server. This imports the `mcp` extra."""

import asyncio
import os
import signal
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TextIO

import httpx2
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from ...schemas.errors import describe, innermost
from ...schemas.secrets import masked
from ...schemas.values import to_json
from .tool_loop import Tool, ToolFailed, text_of_blocks

_LAST_OUTPUT_BYTES = 4000
_SHOWN_CHARACTERS = 600


class Connection(ABC):
    """A client that is opened and closed in one asyncio task. If the server fails, it raises `ConnectionError`."""

    def __init__(self, place: str, secrets: list[str]) -> None:
        self._place = place
        self._secrets = secrets
        self._resources = AsyncExitStack()
        self._refusal = ""  # Why the transport turned the last request down, if it did.

    @abstractmethod
    async def _transport(self) -> Any:
        """The transport for a `Client`, not yet entered."""

    def _clue(self) -> str:
        """What else is known of why the server failed."""
        return self._refusal

    def _abandon(self) -> None:
        """Called when a request is given up."""
        return None

    def failure(self, error: BaseException) -> ConnectionError:
        error = innermost(error)
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else describe(error).rstrip(".")
        clue = masked(self._clue(), self._secrets)[-_SHOWN_CHARACTERS:]
        message = f"{self._place}: the MCP server failed: {masked(cause, self._secrets)}. {clue}"
        return ConnectionError(message.strip())

    async def open(self) -> list[Tool]:
        """Connects, and lists the server's tools."""
        try:
            # Entered apart from the client, so that a server that hangs is ended before anything waits for it.
            streams = await self._resources.enter_async_context(await self._transport())
            client = Client(nullcontext(streams), validate_tool_results=False)
            self._client = await self._resources.enter_async_context(client)
            return await self._list_tools()
        except asyncio.CancelledError:
            self._abandon()
            raise
        except Exception as error:
            raise self.failure(error) from None

    async def _list_tools(self) -> list[Tool]:
        tools = []
        cursor = None
        while True:
            page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                schema = {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
                tools.append(Tool(schema, partial(self._call, tool.name), self._place))
            cursor = page.next_cursor
            if not cursor:
                return tools

    async def _call(self, name: str, arguments: dict[str, Any]) -> str:
        try:
            result = await self._client.call_tool(name, arguments)
        except asyncio.CancelledError:
            self._abandon()
            raise
        except MCPError as error:
            if self._refusal or isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise self.failure(error) from None
            raise ToolFailed(masked(error.message, self._secrets)) from None
        text = text_of_blocks(block.model_dump(mode="json", exclude_none=True) for block in result.content)
        if not result.content and result.structured_content is not None:
            text = to_json(result.structured_content)
        text = masked(text, self._secrets)  # Here, since token ids are recorded as they are.
        if result.is_error:
            raise ToolFailed(text)
        return text

    async def close(self) -> None:
        await self._resources.aclose()


class HttpConnection(Connection):
    def __init__(self, place: str, secrets: list[str], url: str, headers: dict[str, str]) -> None:
        super().__init__(place, secrets)
        self._url = url
        self._headers = headers

    async def _transport(self) -> Any:
        # `env.timeout_s` is the deadline.
        client = httpx2.AsyncClient(headers=self._headers, timeout=None, event_hooks={"response": [self._note]})
        await self._resources.enter_async_context(client)
        return streamable_http_client(self._url, http_client=client, keep_open_on_network_error=True)

    async def _note(self, response: httpx2.Response) -> None:
        """Keeps an HTTP error, which the client reports as it does a tool's. 400 is a status of the protocol's own."""
        if response.request.method == "POST":
            status = response.status_code
            hint = {401: " Name a key's variable as api_key_env.", 404: " The path is usually /mcp."}.get(status, "")
            self._refusal = f"{self._url} answered HTTP {status}.{hint}" if status > 400 else ""

    def _clue(self) -> str:
        return self._refusal or f"Its url is {self._url}."


class StdioConnection(Connection):
    """Starts the server, and ends its process group. The client alone would leave the children of one that exits."""

    def __init__(self, place: str, secrets: list[str], command: list[str], env: dict[str, str], cwd: Path) -> None:
        super().__init__(place, secrets)
        # The client does not tell the process's id, which is also its group's. So that is the first line of the log.
        arguments = ["-c", 'echo $$ >&2; exec "$@"', "sh", *command]
        self._parameters = StdioServerParameters(command="/bin/sh", args=arguments, env=env, cwd=cwd)
        self._log: TextIO | None = None

    async def _transport(self) -> Any:
        self._log = self._resources.enter_context(TemporaryFile("a+"))  # noqa: SIM115
        self._resources.callback(self._abandon)
        return stdio_client(self._parameters, self._log)

    def _clue(self) -> str:
        if self._log is None:
            return ""
        start = max(0, os.fstat(self._log.fileno()).st_size - _LAST_OUTPUT_BYTES)
        output = os.pread(self._log.fileno(), _LAST_OUTPUT_BYTES, start).partition(b"\n")[2].decode(errors="replace")
        return f"Its last output: {' '.join(output.split())}" if output.strip() else ""

    def _abandon(self) -> None:
        first_line = os.pread(self._log.fileno(), 16, 0).partition(b"\n")[0] if self._log else b""
        if first_line.isdigit():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(int(first_line), signal.SIGKILL)
