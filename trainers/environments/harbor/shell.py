"""Runs commands in a sandbox through one long-lived bash, with limits of time and output."""

import asyncio
import os
import re
import secrets
import shlex
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

# Reads a mark and a script, runs the script, and prints the mark with its status. Background processes outlive it.
SERVE = (
    "bash",
    "--norc",  # With a socket as its input, it would run the policy's ~/.bashrc, also for the verifier.
    "-c",
    "while IFS= read -rd '' mark && IFS= read -rd '' script; do"
    ' (eval "$script") </dev/null; printf "%s%03d" "$mark" $?; done',
)
_CHUNK_BYTES = 2**16


class Ran(NamedTuple):
    """A command's output, and its exit status. That is None if it ran out of time, or the shell itself ended."""

    output: str
    status: int | None
    timed_out: bool = False

    @property
    def last_words(self) -> str:
        return " ".join(self.output.split())[-300:]


class _Clipped:
    """The start and the end of a stream, in at most `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = b""
        self._tail = b""
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._half :]

    def __str__(self) -> str:
        left_out = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{left_out:,} bytes left out]\n" if left_out else ""
        return (self._head + gap.encode() + self._tail).decode(errors="replace").replace("\0", "\ufffd")


def script_for(command: Sequence[str], workdir: str | None, variables: Mapping[str, str]) -> str:
    """Bash that runs a command in a folder, with these variables."""
    lines = [f"export {shlex.quote(f'{name}={value}')}" for name, value in variables.items()]
    if workdir:
        folder = shlex.quote(workdir)
        lines.insert(0, f"cd -- {folder} 2>/dev/null || {{ mkdir -p -- {folder} && cd -- {folder}; }}")
    return "\n".join([*lines, f"exec {shlex.join(command)}"])


class Shell:
    """A process that runs `SERVE` in a sandbox. `launcher` is the host's command that enters the sandbox."""

    def __init__(self, launcher: Sequence[str], **popen_options: Any) -> None:
        self._input, theirs = socket.socketpair()
        self._input.setblocking(False)
        with theirs:
            self.process = subprocess.Popen(
                [*launcher, *SERVE],
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **popen_options,
            )
        assert self.process.stdout is not None
        self._output = self.process.stdout
        self._unread = b""

    async def run(self, script: str, timeout_s: float, max_bytes: int) -> Ran:
        """After a result with no status, the shell is of no more use."""
        mark = secrets.token_hex(16).encode()
        request = b"%s\0%s\0" % (mark, script.encode(errors="replace"))
        output = _Clipped(max_bytes)
        sending = asyncio.create_task(self._send(request))  # Meanwhile, or a full pipe would block both sides.
        try:
            async with asyncio.timeout(timeout_s):
                status = await self._read_until(mark, output)
            return Ran(str(output), status)
        except TimeoutError:
            output.add(self._unread)
            return Ran(str(output), None, timed_out=True)
        finally:
            sending.cancel()
            await asyncio.wait([sending])

    async def _send(self, request: bytes) -> None:
        with suppress(ConnectionError):  # The shell has ended, and its output says why.
            await asyncio.get_running_loop().sock_sendall(self._input, request)

    async def _read_until(self, mark: bytes, output: _Clipped) -> int | None:
        ending = re.compile(mark + rb"(\d{3})")
        held_back = len(mark) + 3  # The mark may come in two reads.
        while data := await self._read():
            self._unread += data
            found = ending.search(self._unread)
            if found:
                output.add(self._unread[: found.start()])
                self._unread = self._unread[found.end() :]
                return int(found[1])
            output.add(self._unread[:-held_back])
            self._unread = self._unread[-held_back:]
        output.add(self._unread)
        return None

    async def _read(self) -> bytes:
        loop = asyncio.get_running_loop()
        is_readable = asyncio.Event()
        loop.add_reader(self._output, is_readable.set)
        try:
            await is_readable.wait()
        finally:
            loop.remove_reader(self._output)
        return os.read(self._output.fileno(), _CHUNK_BYTES)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._input.close()
        self._output.close()
