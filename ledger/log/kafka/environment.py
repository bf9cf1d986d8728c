"""kafka-python's settings. They all come from the environment, so that no login is in a command or a ledger."""

import os
import pkgutil
import ssl
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ....schemas.errors import BadInput, describe, suggest
from .library import kafka

PREFIX = "RUBRICDB_KAFKA_"
PATIENCE = f"{PREFIX}PATIENCE_S"
_SHORT_NAMES = {
    "USERNAME": "sasl_plain_username",
    "PASSWORD": "sasl_plain_password",
    "CA_FILE": "ssl_cafile",
    "CERT_FILE": "ssl_certfile",
    "KEY_FILE": "ssl_keyfile",
    "KEY_PASSWORD": "ssl_password",
}
_FILES = ("ssl_cafile", "ssl_certfile", "ssl_keyfile")
_OBJECTS = ("sasl_oauth_token_provider", "ssl_context")
_WITH_A_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl_mechanism": (*_WITH_A_PASSWORD, "OAUTHBEARER", "GSSAPI", "AWS_MSK_IAM"),
}
# With other values, commits could be lost or misread.
_FIXED = {
    "acks": -1,
    "allow_auto_create_topics": False,
    "auto_offset_reset": "none",
    "batch_size": 0,  # One record to a batch, since the topic's limit on size is a batch's.
    "check_crcs": True,
    "transactional_id": None,
    **{f"{part}_{way}": None for part in ("key", "value") for way in ("serializer", "deserializer")},
}
_DEFAULTS = (
    kafka.KafkaAdminClient.DEFAULT_CONFIG | kafka.KafkaConsumer.DEFAULT_CONFIG | kafka.KafkaProducer.DEFAULT_CONFIG
)
_SETTING_BY_NAME = _SHORT_NAMES | {setting.upper(): setting for setting in _DEFAULTS}


def _file(variable: str, text: str) -> str:
    path = os.path.expanduser(text)  # noqa: PTH111 (it must not fail on an unknown user)
    if not Path(path).is_file():
        raise BadInput(f"{variable} names {path}, and there is no such file.")
    if not os.access(path, os.R_OK):
        raise BadInput(f"{variable} names {path}, which this user may not read.")
    return path


def _imported(variable: str, setting: str, text: str) -> Any:
    try:
        found = pkgutil.resolve_name(text)
        return found() if setting in _OBJECTS and callable(found) else found
    except Exception as error:
        raise BadInput(f"{variable} is MODULE:NAME, of a module on the PYTHONPATH. {describe(error)}") from error


def _value(variable: str, setting: str, text: str) -> Any:
    """A variable's text as the kind of value that the setting has by default."""
    default = _DEFAULTS[setting]
    if setting in _CHOICES:
        if text.strip().upper() not in _CHOICES[setting]:
            raise BadInput(f"{variable} is one of {', '.join(_CHOICES[setting])}, and not {text!r:.40}.")
        return text.strip().upper()
    if setting in _FILES:
        return _file(variable, text)
    if setting in _OBJECTS or not isinstance(default, str | int | float | None):
        return _imported(variable, setting, text)
    if setting == "api_version":
        return _parsed(variable, tuple[int, ...], text.split("."), "a version such as 3.9")
    if isinstance(default, bool):
        return _parsed(variable, bool, text.strip(), "true or false")
    if isinstance(default, int | float) or setting.endswith("_bytes"):
        return _parsed(variable, int, "-1" if (setting, text) == ("acks", "all") else text, "a whole number")
    return _parsed(variable, bytes, text, "valid text").decode()


def _parsed(variable: str, kind: Any, given: Any, wanted: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValueError:
        raise BadInput(f"{variable} is not {wanted}.") from None


def _given() -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for variable, text in sorted(os.environ.items()):
        if not variable.startswith(PREFIX) or variable == PATIENCE:
            continue
        name = variable.removeprefix(PREFIX)
        if name not in _SETTING_BY_NAME:
            near = suggest(name, [*_SETTING_BY_NAME, "PATIENCE_S"]).replace(" '", f" '{PREFIX}")
            raise BadInput(
                f"The variable {variable} is not a setting.{near} After {PREFIX} comes "
                f"{', '.join(_SHORT_NAMES)}, PATIENCE_S, or the name of one of kafka-python's settings in capitals."
            )
        if not text:
            continue
        setting = _SETTING_BY_NAME[name]
        if setting == "bootstrap_servers":
            raise BadInput(f"{variable} cannot be set: the ledger's address names the servers.")
        value = _value(variable, setting, text)
        if setting == "compression_type" and value != "gzip":
            raise BadInput(
                f"{variable} can only be gzip: another host may lack the codec. Commits are compressed already."
            )
        if value != _FIXED.get(setting, value):
            raise BadInput(f"{variable} cannot be set: a ledger needs {setting}={_FIXED[setting]!r}.")
        if settings.setdefault(setting, value) != value:
            raise BadInput(f"{variable} gives {setting} another value than its other name does. Set only one.")
    return settings


def _require_sound_certificates(settings: dict[str, Any]) -> None:
    """Loads the files once, since kafka-python would take a bad one for a failed connection."""
    authority, certificate, key = map(settings.get, _FILES)
    if key and not certificate:
        raise BadInput(f"{PREFIX}KEY_FILE is set, and {PREFIX}CERT_FILE is not.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if authority:
            context.load_verify_locations(authority)
    except ssl.SSLError:
        raise BadInput(f"{PREFIX}CA_FILE names {authority}, which holds no certificate in PEM form.") from None
    try:
        if certificate:
            # With no password at all, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(certificate, key, password=lambda: settings.get("ssl_password", ""))
    except ssl.SSLError:
        raise BadInput(
            f"{PREFIX}CERT_FILE and {PREFIX}KEY_FILE are not a certificate and its key in PEM form, "
            f"or {PREFIX}KEY_PASSWORD does not unlock the key."
        ) from None


def _mechanism(settings: dict[str, Any]) -> str:
    """The SASL mechanism, once it has all that it needs."""
    mechanism = settings.get("sasl_mechanism", "OAUTHBEARER" if "sasl_oauth_token_provider" in settings else "PLAIN")
    needed = {"OAUTHBEARER": ["SASL_OAUTH_TOKEN_PROVIDER"]} | dict.fromkeys(_WITH_A_PASSWORD, ("USERNAME", "PASSWORD"))
    lacking = [PREFIX + name for name in needed.get(mechanism, ()) if _SETTING_BY_NAME[name] not in settings]
    if lacking:
        raise BadInput(f"A SASL login needs {' and '.join(lacking)}.")
    return mechanism


def client_settings() -> dict[str, Any]:
    """What the user set, and what a ledger needs. A login goes over TLS unless the protocol is one without it."""
    settings = _given()
    logs_in = any(setting.startswith("sasl_") for setting in settings)
    has_tls = any(setting.startswith("ssl_") for setting in settings)
    protocol = settings.setdefault("security_protocol", "SASL_SSL" if logs_in else "SSL" if has_tls else "PLAINTEXT")
    if protocol.startswith("SASL"):
        settings["sasl_mechanism"] = _mechanism(settings)
    if protocol.endswith("SSL"):
        _require_sound_certificates(settings)
    return settings | _FIXED
