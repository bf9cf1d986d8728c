"""obstore's store for each provider. Keys and the endpoint come from the provider's usual variables."""

import os
import re
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, S3Store

from ....schemas.errors import BadInput, suggest
from .address import BucketAddress

Store = S3Store | GCSStore | AzureStore
HOST_LOGIN = "RUBRICDB_BUCKET_HOST_LOGIN"
PATIENCE = "RUBRICDB_BUCKET_PATIENCE_S"
# These only ride out a blip within one request, such as one part of a large upload. Longer waits are `Patience`'s.
_RETRIES: Any = {
    "max_retries": 2,
    "retry_timeout": timedelta(seconds=10),
    "backoff": {"init_backoff": timedelta(milliseconds=20), "max_backoff": timedelta(seconds=1), "base": 4},
}
_ONE_WORD = re.compile(
    "AWS_(ACCESS_KEY_ID|SESSION_TOKEN|(DEFAULT_)?REGION|ENDPOINT(_URL|_URL_S3)?)|GOOGLE_(BEARER_TOKEN|BASE_URL)"
    "|AZURE_(STORAGE_)?(ACCOUNT_NAME|TOKEN|ENDPOINT)"
)
_GCLOUD_LOGIN = "~/.config/gcloud/application_default_credentials.json"


class Provider(NamedTuple):
    """A cloud. Its variables start with `prefix`, and each entry of `logins` is some of them that make a login."""

    store: type[Store]
    prefix: str
    logins: tuple[str, ...]
    usual_login: str


PROVIDERS = {
    "s3": Provider(
        S3Store,
        "AWS_",
        (
            "ACCESS_KEY_ID SECRET_ACCESS_KEY",
            "WEB_IDENTITY_TOKEN_FILE ROLE_ARN",
            "CONTAINER_CREDENTIALS_RELATIVE_URI",
            "CONTAINER_CREDENTIALS_FULL_URI CONTAINER_AUTHORIZATION_TOKEN_FILE",
            "SKIP_SIGNATURE",
        ),
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    ),
    "gs": Provider(
        GCSStore,
        "GOOGLE_",
        (
            *("APPLICATION_CREDENTIALS", "SERVICE_ACCOUNT", "SERVICE_ACCOUNT_PATH", "SERVICE_ACCOUNT_KEY"),
            *("BEARER_TOKEN", "SKIP_SIGNATURE"),
        ),
        "GOOGLE_APPLICATION_CREDENTIALS",
    ),
    "az": Provider(
        AzureStore,
        "AZURE_",
        (
            *("STORAGE_ACCOUNT_KEY", "STORAGE_ACCESS_KEY", "STORAGE_SAS_KEY", "STORAGE_SAS_TOKEN", "STORAGE_TOKEN"),
            *("CLIENT_ID TENANT_ID CLIENT_SECRET", "CLIENT_ID TENANT_ID FEDERATED_TOKEN_FILE"),
            *("USE_AZURE_CLI", "STORAGE_USE_EMULATOR", "SKIP_SIGNATURE"),
        ),
        "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
    ),
}

_process_with_a_store: int | None = None


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "n", "off")


def _require_a_login(address: BucketAddress) -> None:
    """Raises if there are no keys. The library would ask the cloud's metadata address, which elsewhere is slow."""
    provider = PROVIDERS[address.scheme]
    has_keys = any(all(_is_on(provider.prefix + name) for name in login.split()) for login in provider.logins)
    if has_keys or _is_on(HOST_LOGIN) or (address.scheme == "gs" and Path(_GCLOUD_LOGIN).expanduser().is_file()):
        return
    raise BadInput(
        f"There are no keys for {address}. Set {provider.usual_login}, "
        f"or {HOST_LOGIN}=1 on a cloud host that has a role of its own."
    )


def _is_an_endpoint(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _require_sound_variables(prefix: str) -> None:
    """Refuses the values at which the library panics, or that it refuses without saying why."""
    for variable, value in os.environ.items():
        if variable.startswith("RUBRICDB_BUCKET_") and variable not in (HOST_LOGIN, PATIENCE):
            raise BadInput(f"The variable {variable} is not a setting.{suggest(variable, [HOST_LOGIN, PATIENCE])}")
        if not variable.startswith(prefix) or not _ONE_WORD.fullmatch(variable):
            continue
        if not re.fullmatch(r"[^\s\"'<>]*", value) or not value.isascii() or not value.isprintable():
            raise BadInput(f"{variable} holds a space, a line's end, a quote or another character that it cannot have.")
        if "ENDPOINT" not in variable and "URL" not in variable:
            continue
        if not _is_an_endpoint(value):
            raise BadInput(f"{variable} is not an address such as https://HOST:PORT.")
        if value.startswith("http:") and not _is_on(f"{prefix}ALLOW_HTTP"):
            raise BadInput(f"{variable} is an http:// address, with no TLS. To allow it, set {prefix}ALLOW_HTTP=true.")


def require_no_fork() -> None:
    """Raises in a fork of a process that has made a store. The library's threads are gone there, and it would hang."""
    global _process_with_a_store
    _process_with_a_store = _process_with_a_store or os.getpid()
    if _process_with_a_store != os.getpid():
        raise BadInput(
            "This process was forked from one that had used a bucket, so it cannot reach one. "
            "Start it with multiprocessing's 'spawn' or 'forkserver'."
        )


def store_of(address: BucketAddress) -> Store:
    """A client of the whole bucket."""
    provider = PROVIDERS[address.scheme]
    _require_a_login(address)
    _require_sound_variables(provider.prefix)
    require_no_fork()
    try:
        return provider.store(address.bucket, retry_config=_RETRIES)
    except (BaseError, ValueError) as error:
        # The library's own words may quote a key.
        misread = re.search(r'Config error: failed to parse (".{0,20}") as (\w+)', str(error))
        if misread:
            raise BadInput(
                f"A {provider.prefix}… variable is {misread[1]}, which is no {misread[2]}. Write true, or 300s."
            ) from None
        raise BadInput(
            f"The {provider.prefix}… variables make no login for {address}: one is lacking, is malformed, or names a "
            f"file that is not there or holds no key. Check {provider.usual_login}."
        ) from None
