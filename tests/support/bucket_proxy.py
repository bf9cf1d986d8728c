"""Stands between clients and MinIO on 127.0.0.1, and spoils requests as real stores and networks do."""

import socket
import threading
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from typing import NamedTuple

TIMEOUT = {"AWS_TIMEOUT": "500ms"}  # For clients whose answers are held back.


class Answer(NamedTuple):
    status: int
    headers: tuple = ()
    body: bytes = b""


def refusing(status, code=""):
    return lambda request: Answer(status, body=f"<Error><Code>{code}</Code></Error>".encode())


def stored_then_500(request):
    request.forward()
    return Answer(500)


def stored_then_closed(request):
    request.forward()


def stored_but_answered_too_late(request):
    request.forward()
    request.wait_until_the_client_leaves()


def stored_after_the_client_left(request):
    request.wait_until_the_client_leaves()
    request.forward()


def answered_409_and_not_stored(request):
    return refusing(409, "ConditionalRequestConflict")(request)


def closed_and_not_stored(request):
    return None


FAULTS = (
    stored_then_500,
    answered_409_and_not_stored,
    stored_but_answered_too_late,
    stored_then_closed,
    closed_and_not_stored,
    stored_after_the_client_left,
)


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @property
    def is_a_commit(self):
        return self.command == "PUT" and "if-none-match" in self.headers and self.path.endswith(".parquet")

    def forward(self):
        """The signature covers the Host header, so that goes as it came."""
        with closing(HTTPConnection(self.server.upstream, timeout=60)) as upstream:
            upstream.request(self.command, self.path, self.body, dict(self.headers))
            answer = upstream.getresponse()
            return Answer(answer.status, tuple(answer.getheaders()), answer.read())

    def wait_until_the_client_leaves(self):
        self.connection.recv(1)

    def answer(self):
        length = int(self.headers.get("content-length", 0))
        self.body = self.rfile.read(length)
        answer = self.server.rule(self) if len(self.body) == length else None
        if answer is None:
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        self.send_response_only(answer.status)
        headers = {name.lower(): value for name, value in answer.headers}
        headers.pop("transfer-encoding", None)
        for name, value in ({"content-length": len(answer.body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def handle(self):
        with suppress(OSError):
            super().handle()


class BucketProxy(ThreadingHTTPServer):
    """Its `rule` takes a request and returns the answer, or None to drop the connection."""

    request_queue_size = 128

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Request)
        self.upstream = endpoint.removeprefix("http://")
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.spoilt = Counter()
        self.behave()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def behave(self):
        self.rule = _Request.forward

    def spoil(self, faults, where=lambda request: request.is_a_commit):
        """Meets each such request with the next of `faults`. None lets one pass, as do all once they are used up."""
        faults = iter(faults)

        def rule(request):
            fault = next(faults, None) if where(request) else None
            if fault is None:
                return request.forward()
            self.spoilt[fault] += 1
            return fault(request)

        self.rule = rule

    def spoil_every_other_put(self, first=0):
        """In each way in turn, from the `first` on."""
        faults = FAULTS[first:] + FAULTS[:first]
        self.spoil(cycle([one for fault in faults for one in (None, fault)]), lambda request: request.command == "PUT")
