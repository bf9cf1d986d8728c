"""Which of obstore's failures are transient, and what to tell the user of each. It gives their details only as text."""

import re

from ....schemas.errors import BadInput, LedgerUnreachable
from ..patience import BROKE, NO_ANSWER, NO_SUCH_HOST, REFUSED, Transient
from .address import BucketAddress
from .providers import PROVIDERS

_TRANSIENT_STATUSES = (408, 409, 412, 429, 500, 502, 503, 504)
_CAUSES = {
    "ConnectionRefused": REFUSED,
    "dns error": NO_SUCH_HOST,
    "TimedOut|timed out": NO_ANSWER,
    "InvalidContentType": "it does not speak TLS",
}


def status(error: Exception) -> int | None:
    """The HTTP status that the server answered with, if it answered."""
    found = re.search(r"status code: (\d{3})", str(error))
    return int(found[1]) if found else None


def _answer(error: Exception) -> str:
    """The status, and the code and message in the body. A request's URL is left out, as it may hold a token."""
    text = str(error).partition("\n\nDebug source")[0]
    words = re.findall(r"status code: (\d{3}[\w ]*)", text)[:1] + re.findall(r"<(?:Code|Message)>([^<\n]*)", text)
    return ", ".join(word.strip(" .") for word in words)[:300]


def ignores_the_condition(address: BucketAddress) -> BadInput:
    return BadInput(
        f"The server of {address} does not honour a put that is only for a key which is absent (If-None-Match), "
        "so writers could overwrite each other's commits. Use one that does."
    )


def translated(address: BucketAddress, error: Exception) -> Exception:
    """The error to raise for one of the library's."""
    provider = PROVIDERS[address.scheme]
    code = status(error)
    text = str(error)
    if code == 501 or isinstance(error, NotImplementedError):
        return ignores_the_condition(address)
    if code in _TRANSIENT_STATUSES or "<Code>RequestTimeout<" in text:
        return Transient(f"it answered {_answer(error)}")
    if code in (401, 403):
        return BadInput(
            f"{address} refused these keys ({_answer(error)}). Check {provider.usual_login}. "
            "Reading needs the rights to list and get, and writing those to put and delete too."
        )
    if code == 404:
        return BadInput(
            f"There is no bucket {address.bucket!r} for {address} ({_answer(error)}). Make it, or check the endpoint."
        )
    if "redirect without LOCATION" in text:
        return BadInput(f"The bucket of {address} is in another region. Set AWS_REGION.")
    if code:
        return LedgerUnreachable(f"{address} refused: {_answer(error)}.")
    if "InvalidCertificate" in text:
        return BadInput(
            f"The certificate of the server of {address} is not trusted. Name its authority in SSL_CERT_FILE."
        )
    if "HTTP error" not in text and "HttpError" not in text:
        problem = re.sub(r"\?\S+", "", text.partition("\n")[0]).rstrip(".")
        return LedgerUnreachable(f"{address} cannot be used. {problem:.300}.")
    cause = next((plain for signs, plain in _CAUSES.items() if re.search(signs, text)), BROKE)
    if cause == NO_ANSWER:
        cause += f" ({provider.prefix}TIMEOUT)"
    return Transient(cause, f"Check the endpoint among the {provider.prefix}… variables.")
