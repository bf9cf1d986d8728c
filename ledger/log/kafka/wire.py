"""A connection to one broker. It carries one request at a time, and every wait on it has an end."""

import socket
import struct
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from .environment import Login, Security
from .library import BrokerVersionData, checked, errors, get_sasl_mechanism, metadata, sasl

_LARGEST_ANSWER = 100 * 2**20  # Other protocols' first four bytes read as more.
_LONGEST_THROTTLE_S = 30.0


def _look_up(host: str, port: int, seconds: float) -> list[Any]:
    """Resolves a host in a thread, since the resolver takes no deadline."""
    found: Future[list[Any]] = Future()

    def look_up() -> None:
        try:
            found.set_result(socket.getaddrinfo(host, port, socket.AF_UNSPEC, socket.SOCK_STREAM))
        except (OSError, UnicodeError):
            found.set_exception(socket.gaierror())

    try:
        threading.Thread(target=look_up, daemon=True).start()
    except RuntimeError:  # From Python 3.12 on, no thread starts at exit, where a ledger is flushed.
        look_up()
    return found.result(seconds)


def _connected(host: str, port: int, seconds: float) -> socket.socket:
    places = _look_up(host, port, seconds)
    failure = OSError()
    for family, kind, protocol, _, place in places:
        try:
            with socket.socket(family, kind, protocol) as trial:
                trial.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                trial.settimeout(seconds / len(places))
                trial.connect(place)
                return trial.dup()
        except OSError as error:
            failure = error
    raise failure


class Wire:
    """A socket to a broker. After any exception it must be closed, as half of a message may be left on it."""

    def __init__(self, server: str, security: Security, seconds: float) -> None:
        host, _, port = server.rpartition(":")
        host = host.strip("[]")
        self._socket = _connected(host, int(port), seconds)
        self._requests = 0
        self._throttled_until = 0.0
        try:
            self._socket.settimeout(seconds)
            if security.tls:
                self._socket = security.tls.wrap_socket(self._socket, server_hostname=host.rstrip("."))
            offered = checked(self._exchange(metadata.ApiVersionsRequest(version=0), seconds)).api_keys
            self._versions = BrokerVersionData(
                api_versions={api.api_key: (api.min_version, api.max_version) for api in offered}
            )
            if security.login:
                self._log_in(security.login, seconds)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Closes with no shutdown, so that a forked process leaves the connection to its parent."""
        self._socket.close()

    def ask(self, request: Any, seconds: float) -> Any:
        request.API_VERSION = self._versions.api_version(request)
        pause = self._throttled_until - time.monotonic()
        if pause > 0:  # The broker would not read the request sooner.
            time.sleep(pause)
        answer = self._exchange(request, seconds)
        throttle_s = (getattr(answer, "throttle_time_ms", 0) or 0) / 1000
        self._throttled_until = time.monotonic() + min(throttle_s, _LONGEST_THROTTLE_S)
        return answer

    def _log_in(self, login: Login, seconds: float) -> None:
        checked(self.ask(sasl.SaslHandshakeRequest(mechanism=login.mechanism, min_version=1), seconds))
        mechanism = get_sasl_mechanism(login.mechanism)(
            sasl_mechanism=login.mechanism, sasl_plain_username=login.username, sasl_plain_password=login.password
        )
        while not mechanism.is_done():
            answer = checked(self.ask(sasl.SaslAuthenticateRequest(auth_bytes=mechanism.auth_bytes()), seconds))
            try:
                mechanism.receive(bytes(answer.auth_bytes))
            except (KeyError, ValueError):
                raise errors.SaslAuthenticationFailedError("the broker did not prove that it knows this user") from None

    def _exchange(self, request: Any, seconds: float) -> Any:
        self._requests = (self._requests + 1) % 2**31
        request.with_header(correlation_id=self._requests, client_id="rubricdb")
        self._socket.settimeout(seconds)
        self._socket.sendall(request.encode(header=True, framed=True))
        size = int.from_bytes(self._received(4))
        if not 4 <= size <= _LARGEST_ANSWER:
            raise errors.KafkaProtocolError
        frame = self._received(size)
        if int.from_bytes(frame[:4]) == self._requests:
            with suppress(ValueError, IndexError, struct.error):
                return request.header.get_response_class().decode(frame, header=True)
        raise errors.KafkaProtocolError

    def _received(self, size: int) -> bytes:
        pieces: list[bytes] = []
        while size:
            piece = self._socket.recv(size)
            if not piece:
                raise ConnectionResetError
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)
