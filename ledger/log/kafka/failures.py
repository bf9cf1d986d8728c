"""Which failures pass, and what to tell the user of each."""

import socket
import ssl

from ....schemas.errors import BadInput, LedgerUnreachable
from .address import Address
from .environment import PREFIX
from .library import errors

_PASSING = (
    errors.RetriableError,
    errors.BrokerNotAvailableError,
    errors.CorruptRecordError,
    errors.KafkaProtocolError,
    OSError,
)
_LOGIN = {
    errors.SaslAuthenticationFailedError: "the name or the password is wrong",
    errors.UnsupportedSaslMechanismError: "it does not offer that mechanism",
    errors.IllegalSaslStateError: "this port takes no login",
}
_TIMEOUTS = (TimeoutError, errors.RequestTimedOutError)
_BREAKS = (ConnectionResetError, ConnectionAbortedError, BrokenPipeError, ssl.SSLError)


class SeemsLost(OSError):
    """An answer that a cluster may give while it recovers, and that means damage if it lasts."""


def _is_about_a_certificate(error: Exception) -> bool:
    reason = isinstance(error, ssl.SSLError) and (getattr(error, "reason", None) or "")
    return bool(reason) and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason)


def is_passing(error: Exception) -> bool:
    return isinstance(error, _PASSING) and not _is_about_a_certificate(error)


def is_a_break(error: Exception) -> bool:
    return isinstance(error, _BREAKS)


def suggests_another_protocol(error: Exception) -> bool:
    return isinstance(error, (*_BREAKS, TimeoutError, errors.KafkaProtocolError))


def _detail(error: Exception) -> str:
    return " ".join(" ".join(map(str, error.args)).split())[:300].rstrip(".")


def cause(error: Exception) -> str:
    if isinstance(error, _TIMEOUTS):
        return "it did not answer in time"
    if isinstance(error, socket.gaierror):
        return "there is no such host"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    if isinstance(error, _BREAKS):
        return "the connection broke"
    if isinstance(error, SeemsLost):
        return f"it {error}"
    if isinstance(error, OSError):
        return f"the connection failed ({error.strerror or error})"
    if isinstance(error, errors.KafkaProtocolError):
        return "its answer is not in Kafka's protocol"
    detail = _detail(error) or (getattr(error, "description", None) or "").partition(". ")[0].rstrip(".")
    return type(error).__name__ + f" ({detail})" * bool(detail)


def refusal(address: Address, error: Exception) -> Exception:
    """The error to raise for a failure that no waiting will mend."""
    if usual := _LOGIN.get(type(error)):
        return BadInput(
            f"{address} refused the login: {_detail(error) or usual}. "
            f"Check {PREFIX}USERNAME, {PREFIX}PASSWORD, {PREFIX}SASL_MECHANISM and {PREFIX}SECURITY_PROTOCOL."
        )
    if isinstance(error, errors.AuthorizationError):
        return BadInput(
            f"{address} refused this user ({type(error).__name__}). Reading needs Read and DescribeConfigs on the "
            "topic, writing needs Write too, and a new ledger Create."
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        why = error.verify_message.rstrip(".")
        return BadInput(f"The certificate of {address} is not trusted: {why}. Check {PREFIX}CA_FILE.")
    if _is_about_a_certificate(error):
        return BadInput(f"{address} wants a certificate that it trusts. Check {PREFIX}CERT_FILE and {PREFIX}KEY_FILE.")
    if isinstance(error, errors.UnsupportedCodecError):
        return BadInput(f"{address} holds compressed records that kafka-python cannot read here: {_detail(error)}.")
    return LedgerUnreachable(f"{address} refused: {cause(error)}.")
