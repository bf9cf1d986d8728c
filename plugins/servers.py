"""The client for a server that the settings name: a judge's, or vLLM's."""

import os
from typing import TYPE_CHECKING, Any

from ..schemas.errors import BadInput
from ..schemas.secrets import SHORTEST_SECRET, masked

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_LONGEST_BODY = 300


def read_key(variable: str | None, setting: str) -> str | None:
    """The API key in this environment variable. `setting` names the server in messages."""
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key:
        # What does not look like a variable's name may be the key itself.
        name = variable if variable.isupper() and len(variable) < 40 else "that it names"
        raise BadInput(
            f"{setting}.api_key_env: the environment variable {name} is not set. "
            "Export the key under that name, or leave api_key_env out if the server needs none."
        )
    if not key.isascii() or not key.isprintable():
        raise BadInput(f"{setting}.api_key_env: {variable} holds a line break or a character that no key has.")
    return key


def client_for(base_url: str, key: str | None, retries: int = 0) -> "AsyncOpenAI":
    """A client with no timeout: its callers set the deadline."""
    from openai import AsyncOpenAI, omit

    # Left to itself, the client would send what the OPENAI_ variables hold, keys too, to whatever server this is.
    ambient = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")]
    names = {*ambient, "OpenAI-Organization", "OpenAI-Project"}
    headers: dict[str, Any] = {name: omit for name in names if name.lower() not in ("", "authorization")}
    headers["Authorization"] = f"Bearer {key or 'none'}"
    return AsyncOpenAI(
        base_url=base_url, api_key=key or "none", default_headers=headers, max_retries=retries, timeout=None
    )


def _message_in(body: object) -> object:
    match body:
        case {"message": message} | [{"error": {"message": message}}]:  # Gemini puts its error in a list.
            return message
        case _:
            return None


def cause_of(error: BaseException, key: str | None) -> str:
    """Why a request failed, in one line, without the key, which servers do repeat."""
    from openai import APIConnectionError, APIStatusError

    if isinstance(error, APIStatusError):
        text = f"HTTP {error.status_code}: {_message_in(error.body) or error.response.text}"
    elif isinstance(error, APIConnectionError):
        text = f"no connection: {str(error.__cause__ or '') or type(error.__cause__).__name__}"
    elif isinstance(error, TimeoutError):
        text = "timed out"
    else:
        text = f"the reply is not in OpenAI's shape ({type(error).__name__}: {error})"
    return one_line(text, key).removesuffix(":")


def one_line(text: str, key: str | None) -> str:
    """The start of a server's message, on one line, with the key masked."""
    return " ".join(without_key(text, key).split())[:_LONGEST_BODY]


def without_key(text: str, key: str | None) -> str:
    """The text with the key masked, unless that is a short stand-in such as "x", which would blot out half of it."""
    return masked(text, [key] if key and len(key) >= SHORTEST_SECRET else [])
