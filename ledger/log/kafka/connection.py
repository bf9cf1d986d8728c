"""Asks a cluster again while it is away, and says plainly why when it gives up."""

import logging
import os
import time
from collections.abc import Callable
from typing import TypeVar

from ....schemas.errors import BadInput, DamagedLedger, LedgerUnreachable
from .address import Address
from .cluster import ANSWER_WITHIN_S, Cluster
from .environment import PREFIX, patience_s, security
from .failures import SeemsLost, cause, is_a_break, is_passing, refusal, suggests_another_protocol
from .library import errors

logger = logging.getLogger("rubricdb")

T = TypeVar("T")
_LONGEST_REQUEST_S = 20.0
_PATIENCE_AT_OPENING_S = 2.0  # Once a broker has answered, for the one that it names.
_DOUBT_FOR_S = 5.0  # A broker's news of a topic or its leader may be this late.
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0
_SAY_SO_AFTER_S = 2.0


class Connection:
    """A cluster's client with retries and backoff."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._security = security()
        self._patience_s = patience_s()
        self._cluster = Cluster(address, self._security)
        self._process = os.getpid()
        self._is_patient = self._has_given_up = self._is_closed = False

    def be_patient(self) -> None:
        self._is_patient = True
        self._cluster.request_s = min(max(self._patience_s, ANSWER_WITHIN_S), _LONGEST_REQUEST_S)

    def close(self) -> None:
        self._is_closed = True
        self._cluster.disconnect()

    def ask(self, request: Callable[[Cluster], T]) -> T:
        """Sends a request until it is answered or patience runs out. It must be idempotent."""
        began = time.monotonic()
        doubted_since = None
        pause = _FIRST_PAUSE_S
        has_said_so = False
        while True:
            was_connected = self._cluster.is_connected
            try:
                return self._try(request)
            except (errors.KafkaError, OSError) as error:
                if not is_passing(error):
                    raise refusal(self._address, error) from None
                if was_connected and is_a_break(error):  # Brokers close idle connections, and those with an old login.
                    continue
                now = time.monotonic()
                patience = self._patience_for(error)
                if isinstance(error, SeemsLost):
                    doubted_since = doubted_since or now
                    left = 0 if self._has_given_up else doubted_since + _DOUBT_FOR_S - now
                else:
                    left = began + patience - now
                    if left > 0 and now - began >= _SAY_SO_AFTER_S and not has_said_so:
                        logger.warning("%s is away: %s. Waiting for up to %g s.", self._address, cause(error), patience)
                        has_said_so = True
                if left <= 0:
                    self._has_given_up = True
                    raise self._given_up(error, now - began) from None
                time.sleep(min(pause, left))
                pause = min(2 * pause, _LONGEST_PAUSE_S)

    def _try(self, request: Callable[[Cluster], T]) -> T:
        if self._is_closed:
            raise BadInput("The ledger is closed. Use it inside its `with` block.")
        if self._process != os.getpid():
            self._process = os.getpid()
            self._cluster.disconnect()
        try:
            answer = request(self._cluster)
        except BaseException:
            self._cluster.disconnect()
            raise
        self._has_given_up = False
        return answer

    def _patience_for(self, error: Exception) -> float:
        """How long to retry. Not at all once that has failed, or each step of shutting down would wait again."""
        if self._has_given_up or not self._cluster.brokers:
            return 0
        patience = self._patience_s if self._is_patient else _PATIENCE_AT_OPENING_S
        return max(patience, _DOUBT_FOR_S) if isinstance(error, errors.InvalidMetadataError) else patience

    def _given_up(self, error: Exception, waited: float) -> Exception:
        if isinstance(error, SeemsLost):
            return DamagedLedger(f"{self._address} {error}.")
        is_reached = isinstance(error, errors.BrokerResponseError)
        said = f"{self._address} {'is not available' if is_reached else 'cannot be reached'}: {cause(error)}."
        if self._is_patient:
            return LedgerUnreachable(
                f"{said} Gave up after {waited:.0f} s ({PREFIX}PATIENCE_S). What was acknowledged is kept. "
                "What was being sent may or may not have arrived, and is safe to send again."
            )
        if isinstance(error, OSError) and (asked := self._cluster.last_asked) not in self._address.servers:
            said += f" It sends its clients on to {asked} (advertised.listeners)."
        elif suggests_another_protocol(error):
            said += (
                f" This was tried with {self._security.protocol}: if it wants TLS or a login, or not, "
                f"set {PREFIX}SECURITY_PROTOCOL."
            )
            if self._security.tls and is_a_break(error):
                said += f" If it wants a certificate, set {PREFIX}CERT_FILE."
        return LedgerUnreachable(said)
