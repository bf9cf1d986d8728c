"""Servers on 127.0.0.1: small ones that answer as a test tells them to, and real ones."""

import json
import re
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.request import urlopen


class Request(NamedTuple):
    path: str
    body: dict | None
    headers: dict

    @property
    def prompt(self):
        return self.body["messages"][0]["content"]

    def data(self, tag):
        """The records of one of the prompt's blocks."""
        block = re.search(rf"^<{tag}>\n(.*?)^</{tag}>$", self.prompt, re.DOTALL | re.MULTILINE)
        return [json.loads(line) for line in block[1].split("\n") if line] if block else None


class Response(NamedTuple):
    """A body that is an iterator is sent piece by piece."""

    status: int
    body: object = ""
    headers: tuple = ()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(respond):
    """Yields the address. Where `respond` returns None, the connection is dropped."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            sent = self.rfile.read(int(self.headers.get("content-length", 0)))
            if (response := respond(Request(self.path, json.loads(sent) if sent else None, self.headers))) is None:
                return
            status, body, headers = response
            is_json = isinstance(body, dict | list)
            pieces = [json.dumps(body)] if is_json else [body] if isinstance(body, str) else body
            with suppress(OSError):
                self.send_response(status)
                for name, value in (("content-type", "application/json" if is_json else "text/plain"), *headers):
                    self.send_header(name, value)
                self.end_headers()
                for piece in pieces:
                    self.wfile.write(piece.encode())

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


@contextmanager
def running(command, log, seconds=300, **options):
    """Starts a server that takes --host and --port, and yields its address once /health answers."""
    port = free_port()
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output, subprocess.Popen(arguments, stdout=output, stderr=output, **options) as server:
        try:
            deadline = time.monotonic() + seconds
            while not _is_healthy(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def _is_healthy(port):
    try:
        with urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
            return True
    except OSError:
        return False
