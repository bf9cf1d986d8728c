"""Reads a provider's error: whether to wait, try again, change the request or give up."""

import math
import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_TRANSIENT = (408, 409, 425)
_TOO_LONG = re.compile(
    r"context.(length|size|window)|maximum (context|model|prompt) length|max.model.len|(prompt|input) is too long"
    r"|input token count|too many (input )?tokens",
    re.IGNORECASE,
)
# Gemini names a short wait even for a day's quota, or for a model whose limit is 0.
_QUOTA_SPENT = re.compile(r"insufficient.(quota|balance|credits)|PerDay|per-day|limit: 0\b", re.IGNORECASE)
_FILTERED = re.compile(r"content.(filter|policy.?violation|management policy)", re.IGNORECASE)
_ABOUT_THE_FORMAT = re.compile(r"response.format|json.schema|json.object|grammar|structured.output", re.IGNORECASE)
_UNSUPPORTED = (
    r"deprecated|unsupported|not (be )?(support|allowed|permitted)|n't support|no longer support|incompatible"
    r"|unavailable|unrecognized|unknown (field|name|param)|only \S+ is allowed|only the default"
)
# Gemini's field, and then the sentence of Gemini, OpenAI and Azure.
_WAITS_IN_A_BODY = (
    re.compile(r"retryDelay\W{1,8}(\d+(?:\.\d+)?)(s)"),
    re.compile(r"(?:retry|try again) (?:in|after) (\d+(?:\.\d+)?) ?(ms|s|seconds?)\b", re.IGNORECASE),
)


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None


def _wait_in_body(body: str) -> float | None:
    for pattern in _WAITS_IN_A_BODY:
        if match := pattern.search(body):
            return float(match[1]) / (1000 if match[2] == "ms" else 1)
    return None


class RequestError(Exception):
    """A request that got no completion. The message is the cause, as it is recorded.

    `status` is None where the server gave none, as after a timeout. `draft` is what the model wrote before it failed.
    """

    def __init__(
        self,
        cause: str,
        status: int | None = None,
        body: str = "",
        headers: Mapping[str, str] | None = None,
        draft: str | None = None,
    ) -> None:
        super().__init__(cause)
        self.status = status
        self.body = body
        self.headers = headers or {}
        self.draft = draft

    @property
    def wait_s(self) -> float:
        """How long the server asks us to wait; 0 if it does not say."""
        waits = (_wait_in_headers(self.headers), _wait_in_body(self.body))
        return max((wait for wait in waits if wait and 0 < wait < math.inf), default=0.0)

    @property
    def is_too_long(self) -> bool:
        if self.status == 429:  # OpenAI's answer to one request that is over a whole minute's tokens.
            return "request too large" in self.body.lower()
        return self.status == 413 or bool(_TOO_LONG.search(self.body))

    @property
    def is_quota_spent(self) -> bool:
        if self.status == 402:  # OpenRouter names a wait where only the requests in flight hold the credit.
            return not self.wait_s
        return self.status == 429 and bool(_QUOTA_SPENT.search(self.body))

    @property
    def is_rate_limit(self) -> bool:
        return self.status in (402, 429) and not self.is_quota_spent and not self.is_too_long

    @property
    def is_filtered(self) -> bool:
        return self.status in (400, 403) and bool(_FILTERED.search(self.body))

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status >= 500 or self.status in _TRANSIENT

    @property
    def is_format_unsupported(self) -> bool:
        """Naming the format is not enough: a grammar can fail for one request alone."""
        return bool(_ABOUT_THE_FORMAT.search(self.body) and re.search(_UNSUPPORTED, self.body, re.IGNORECASE))

    @property
    def may_be_about_the_format(self) -> bool:
        if self.is_too_long or self.is_filtered:
            return False
        return self.status in (400, 422) or bool(_ABOUT_THE_FORMAT.search(self.body))

    def unsupported(self, parameters: Collection[str]) -> str | None:
        """The first of these request parameters that the server says it does not take.

        To name `temperature` is enough. `max_tokens` is also named where it is only too large.
        """
        if self.status not in (400, 422):
            return None
        for name in parameters:
            said = rf"\b{name}\b.{{0,60}}({_UNSUPPORTED})|({_UNSUPPORTED}).{{0,60}}\b{name}\b"
            if re.search(said, self.body, re.IGNORECASE):
                return name
        return "temperature" if "temperature" in parameters and "temperature" in self.body.lower() else None
