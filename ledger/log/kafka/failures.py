"""Which of kafka-python's failures are transient, and what to tell the user of each."""

import re

from ....schemas.errors import BadInput, LedgerUnreachable
from ..patience import BROKE, NO_ANSWER, NO_SUCH_HOST, REFUSED, Doubt, Transient
from .address import Address
from .environment import PREFIX
from .library import errors

RIGHTS = "Reading needs Read and DescribeConfigs on the topic, writing needs Write too, and a new ledger Create."
_TRANSIENT = (
    errors.RetriableError,
    errors.BrokerNotAvailableError,
    errors.CorruptRecordError,
    errors.KafkaProtocolError,
    errors.UnknownBrokerIdError,
    OSError,
)
_LOGIN = {
    errors.SaslAuthenticationFailedError: "the name or the password is wrong",
    errors.UnsupportedSaslMechanismError: "it does not offer that mechanism",
    errors.IllegalSaslStateError: "this port takes no login",
}
_ANOTHER_PROTOCOL = "its answer is not in Kafka's protocol"
# The library gives a socket's error only as text.
_CAUSES = {
    "ECONNREFUSED": REFUSED,
    "DNS Resolution": NO_SUCH_HOST,
    "timed out|Timeout|TimedOut": NO_ANSWER,
    "disconnected|reset by peer|Broken pipe|Handshake failed|SSL|^KafkaConnectionError$": BROKE,
    "InvalidReceive|CorrelationId|KafkaProtocol|in-flight|correlation id": _ANOTHER_PROTOCOL,
}


class TooLarge(LedgerUnreachable):
    """The broker refuses a record for its size."""


class HungUpOnLogin(BadInput):
    """Kafka hangs up once it has refused a login, and the library then drops the answer that it had read."""


def refused_login(address: Address, why: str) -> str:
    return (
        f"{address} refused the login: {why}. "
        f"Check {PREFIX}USERNAME, {PREFIX}PASSWORD, {PREFIX}SASL_MECHANISM and {PREFIX}SECURITY_PROTOCOL."
    )


def _detail(error: Exception) -> str:
    text = " ".join(" ".join(str(part) for part in error.args if part).split())
    if text.startswith("Request '"):  # The admin client quotes the whole request and response.
        text = "".join(re.findall(r"""error_message=['"](.*?)['"][,)]""", text)[:1])
    return text[:300].rstrip(".")


def cause(error: Exception) -> str:
    detail = _detail(error) or (getattr(error, "description", None) or "").partition(". ")[0].rstrip(".")
    text = f"{type(error).__name__} ({detail})" if detail else type(error).__name__
    return next((plain for signs, plain in _CAUSES.items() if re.search(signs, text)), text)


def advice_on_connecting(error: Exception, protocol: str) -> str:
    if cause(error) not in (NO_ANSWER, BROKE, _ANOTHER_PROTOCOL):
        return ""
    advice = f"This was tried with {protocol}: if it wants TLS or a login, or not, set {PREFIX}SECURITY_PROTOCOL."
    return f"{advice} If it wants a certificate, set {PREFIX}CERT_FILE." if protocol.endswith("SSL") else advice


def translated(address: Address, error: Exception, advice: str = "") -> Exception:
    """The error to raise for one of the library's."""
    untrusted = re.search(r"certificate verify failed: (.*?)\.? \(_ssl", str(error))
    if untrusted:
        return BadInput(f"The certificate of {address} is not trusted: {untrusted[1]}. Check {PREFIX}CA_FILE.")
    if re.search(r"ALERT_\w*(CERTIFICATE|UNKNOWN_CA)", str(error)):
        return BadInput(f"{address} wants a certificate that it trusts. Check {PREFIX}CERT_FILE and {PREFIX}KEY_FILE.")
    if type(error) in _LOGIN:
        return BadInput(refused_login(address, _detail(error) or _LOGIN[type(error)]))
    if isinstance(error, errors.AuthorizationError):
        return BadInput(f"{address} refused this user ({type(error).__name__}). {RIGHTS}")
    if isinstance(error, errors.UnsupportedCodecError):
        return BadInput(f"{address} holds compressed records that kafka-python cannot read here: {_detail(error)}.")
    refused = f"{address} refused: {cause(error)}."
    if isinstance(error, errors.MessageSizeTooLargeError | errors.RecordListTooLargeError):
        return TooLarge(refused)
    if isinstance(error, errors.UnknownTopicOrPartitionError):  # News of a topic takes a moment to reach each broker.
        return Doubt(LedgerUnreachable(refused))
    return Transient(cause(error), advice) if isinstance(error, _TRANSIENT) else LedgerUnreachable(refused)
