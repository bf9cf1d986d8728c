"""Starts kafka-python's producer, consumer and admin client, and says why if they cannot connect."""

import logging
import selectors
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from ....schemas.errors import BadInput, describe
from ..patience import BROKE, NO_ANSWER, Transient
from .address import Address
from .environment import PREFIX
from .failures import HungUpOnLogin, advice_on_connecting, cause, refused_login, translated
from .library import errors, kafka

T = TypeVar("T")
ANSWER_WITHIN_S = 5.0
_GRACE_S = 0.3
_USUAL = {
    "client_id": "rubricdb",
    "enable_idempotence": False,  # Readers ignore a record that came twice, and it would need another right.
    "retries": 0,  # A record is sent again only once the topic is seen to have lost nothing.
    "retry_backoff_ms": 20,  # A client also waits this long before it first asks for a topic's leader.
    "reconnect_backoff_max_ms": 1000,
    "max_poll_records": 2**31,  # With records left over, the consumer would fetch ahead and hold up other requests.
    "fetch_max_wait_ms": 100,
    "max_partition_fetch_bytes": 4 * 2**20,
    "fetch_max_bytes": 4 * 2**20,
    "enable_incremental_fetch_sessions": False,
    "enable_auto_commit": False,
    "metrics_enabled": False,
    "selector": getattr(selectors, "PollSelector", selectors.SelectSelector),  # A fork would share an epoll's state.
}


def with_deadline(seconds: float, work: Callable[[], T]) -> T:
    """Runs `work` with a deadline. The library has none for looking up a name, or for a TLS handshake."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:  # On Python 3.12 no thread starts at exit, where a ledger is flushed.
        run()
    return result.result(seconds)


class _Producer(kafka.KafkaProducer):
    """A producer that stays open at exit. The library's exit handler could close it before a ledger's last flush."""

    def close(self, *arguments: Any, **options: Any) -> None:
        if threading.main_thread().is_alive():
            super().close(*arguments, **options)


class Clients(NamedTuple):
    producer: Any
    consumer: Any
    admin: Any

    def close(self) -> None:
        """Closes each. One that waits for a broker goes on closing in its thread."""
        for client in self:
            with suppress(errors.KafkaError, TimeoutError):
                with_deadline(_GRACE_S, client.close)


class _Causes(logging.Handler):
    """The errors that the library logs in this thread. When it fails to bootstrap, it tells why in no other way."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.heard: list[Exception] = []
        self.has_met_kafka = False
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.heard += [argument for argument in record.args or () if isinstance(argument, Exception)]
            self.has_met_kafka |= any(getattr(argument, "broker_version", None) for argument in record.args or ())


def _start(kind: Any, settings: Mapping[str, Any]) -> Any:
    return kind(**{name: value for name, value in settings.items() if name in kind.DEFAULT_CONFIG})


def _start_producer(address: Address, settings: Mapping[str, Any]) -> Any:
    """A connected producer, or else the cause of its failure.

    Of the three clients, it alone connects in the calling thread, and leaves no thread behind if it fails.
    """
    causes = _Causes()
    logging.getLogger("kafka").addHandler(causes)
    try:
        return _start(_Producer, settings)
    except errors.KafkaTimeoutError as error:
        first = next(iter(causes.heard), error)
        if causes.has_met_kafka and cause(first) == BROKE and settings["security_protocol"].startswith("SASL"):
            why = "it hung up, as it does at a wrong name, password or mechanism"
            raise HungUpOnLogin(refused_login(address, why)) from None
        raise first from None
    finally:
        logging.getLogger("kafka").removeHandler(causes)


def _first_to_answer(address: Address, servers: Sequence[str], settings: Mapping[str, Any]) -> tuple[str, Any]:
    """A server, and a producer that has reached it.

    The library tries one server for all of its time, even after a refusal. So each gets a quick try, and longer
    ones while it is silent.
    """
    failures: dict[str, Exception] = {}
    longest_s = settings["bootstrap_timeout_ms"] / 1000
    for seconds in (longest_s / 16, longest_s / 4, longest_s):
        for server in servers:
            if server in failures and cause(failures[server]) != NO_ANSWER:
                continue
            own = {**settings, "bootstrap_servers": server, "bootstrap_timeout_ms": seconds * 1000}
            try:
                return server, with_deadline(seconds + _GRACE_S, partial(_start_producer, address, own))
            except (errors.KafkaError, OSError) as error:
                if not isinstance(translated(address, error), Transient):
                    raise
                failures[server] = error
    raise failures[servers[0]]


def connect(address: Address, servers: Sequence[str], given: Mapping[str, Any]) -> Clients:
    """Clients that have met the cluster through the first of these servers to answer."""
    settings = {**_USUAL, "bootstrap_timeout_ms": ANSWER_WITHIN_S * 1000, **given}
    try:
        server, producer = _first_to_answer(address, servers, settings)
        settings["bootstrap_servers"] = server
        consumer, admin = (
            with_deadline(2 * settings["bootstrap_timeout_ms"] / 1000, partial(_start, kind, settings))
            for kind in (kafka.KafkaConsumer, kafka.KafkaAdminClient)
        )
    except HungUpOnLogin:
        raise
    except errors.KafkaConfigurationError as error:
        raise BadInput(f"kafka-python refuses the {PREFIX}… settings: {cause(error)}.") from None
    except (errors.KafkaError, OSError) as error:
        raise translated(address, error, advice_on_connecting(error, settings["security_protocol"])) from None
    except Exception as error:  # Of a setting, or of a login's own code, such as Kerberos's or a token provider's.
        raise BadInput(
            f"kafka-python cannot connect to {address} with these {PREFIX}… settings. {describe(error)}"
        ) from error
    return Clients(producer, consumer, admin)
