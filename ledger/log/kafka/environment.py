"""How to reach a broker. It all comes from the environment, so that no login is in a command or a ledger."""

import math
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ....schemas.errors import BadInput, suggest

PREFIX = "RUBRICDB_KAFKA_"
NAMES = (
    *("SECURITY_PROTOCOL", "SASL_MECHANISM", "USERNAME", "PASSWORD"),
    *("CA_FILE", "CERT_FILE", "KEY_FILE", "KEY_PASSWORD", "PATIENCE_S"),
)
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_USUAL_PATIENCE_S = 60.0


@dataclass(frozen=True)
class Login:
    mechanism: str
    username: str
    password: str = field(repr=False)


class Security(NamedTuple):
    protocol: str
    tls: ssl.SSLContext | None
    login: Login | None


def _given(name: str) -> str:
    return os.environ.get(PREFIX + name, "")


def _text(name: str) -> str:
    try:
        return _given(name).encode().decode()
    except UnicodeError:
        raise BadInput(f"{PREFIX}{name} is not valid text.") from None


def _choice(name: str, choices: tuple[str, ...], default: str) -> str:
    value = _given(name).strip().upper() or default
    if value not in choices:
        raise BadInput(f"{PREFIX}{name} is one of {', '.join(choices)}, and not {_given(name)!r:.40}.")
    return value


def _file(name: str) -> str | None:
    path = _given(name) and os.path.expanduser(_given(name))  # noqa: PTH111 (it must not fail on an unknown user)
    if path and not Path(path).is_file():
        raise BadInput(f"{PREFIX}{name} names {path}, and there is no such file.")
    if path and not os.access(path, os.R_OK):
        raise BadInput(f"{PREFIX}{name} names {path}, which this user may not read.")
    return path or None


def _tls() -> ssl.SSLContext:
    authority = _file("CA_FILE")
    certificate = _file("CERT_FILE")
    key = _file("KEY_FILE")
    if key and not certificate:
        raise BadInput(f"{PREFIX}KEY_FILE is set, and {PREFIX}CERT_FILE is not.")
    try:
        context = ssl.create_default_context(cafile=authority)
    except ssl.SSLError:
        raise BadInput(f"{PREFIX}CA_FILE names {authority}, which holds no certificate in PEM form.") from None
    try:
        if certificate:
            # With no password at all, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(certificate, key, password=lambda: _text("KEY_PASSWORD"))
    except ssl.SSLError:
        raise BadInput(
            f"{PREFIX}CERT_FILE and {PREFIX}KEY_FILE are not a certificate and its key in PEM form, "
            f"or {PREFIX}KEY_PASSWORD does not unlock the key."
        ) from None
    return context


def _login() -> Login:
    if lacking := [PREFIX + name for name in ("USERNAME", "PASSWORD") if not _given(name)]:
        raise BadInput(f"A SASL login needs {' and '.join(lacking)}.")
    return Login(_choice("SASL_MECHANISM", _MECHANISMS, "PLAIN"), _text("USERNAME"), _text("PASSWORD"))


def security() -> Security:
    """The TLS and SASL settings. A login goes over TLS unless the protocol is set to one without it."""
    known = [PREFIX + name for name in NAMES]
    if unknown := next((name for name in os.environ if name.startswith(PREFIX) and name not in known), None):
        near = suggest(unknown.removeprefix(PREFIX), NAMES).replace(" '", f" '{PREFIX}")
        raise BadInput(
            f"The variable {unknown} is not a setting.{near} After {PREFIX} comes one of {', '.join(NAMES)}."
        )
    logs_in = any(map(_given, ("USERNAME", "PASSWORD", "SASL_MECHANISM")))
    has_files = any(map(_given, ("CA_FILE", "CERT_FILE", "KEY_FILE")))
    protocol = _choice("SECURITY_PROTOCOL", _PROTOCOLS, "SASL_SSL" if logs_in else "SSL" if has_files else "PLAINTEXT")
    login = _login() if protocol.startswith("SASL") else None
    return Security(protocol, _tls() if protocol.endswith("SSL") else None, login)


def patience_s() -> float:
    """How long an open ledger waits for a broker that has gone away."""
    try:
        seconds = float(_given("PATIENCE_S") or _USUAL_PATIENCE_S)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise BadInput(f"{PREFIX}PATIENCE_S is a number of seconds, and not {_given('PATIENCE_S')!r:.40}.")
    return seconds
