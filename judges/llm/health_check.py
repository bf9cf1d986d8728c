"""Finds out, before a model is loaded, whether a judge's or a policy's server will answer."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from ...plugins.servers import without_key
from ...schemas.errors import BadInput, suggest
from .completions import ChatTurn, Completions
from .endpoint import Endpoint
from .request_errors import RequestError

logger = logging.getLogger("rubricdb")

_PATIENCE_S = 30.0


async def _served_models(completions: Completions) -> list[str] | None:
    """The models that the server lists, or None if it gives no list."""
    try:
        async with asyncio.timeout(min(completions.timeout_s, _PATIENCE_S)):
            listed = await completions.client.models.list()
            return [without_key(str(model.id), completions.key) for model in listed.data]
    except Exception:
        return None


def _fix(endpoint: Endpoint, failure: RequestError, models: list[str] | None) -> str:
    """What the user should do about this failure."""
    settings = endpoint.settings
    status = failure.status
    if failure.is_quota_spent:
        return "Its quota is spent: add credit, or wait until the provider renews it."
    if status in (401, 403):
        if settings.api_key_env:
            return f"Put a valid key in {settings.api_key_env}."
        return "Export a key, and give the variable's name as api_key_env."
    if models and settings.model not in models:
        return suggest(settings.model or "", models).strip() or f"Its models are: {', '.join(models[:10])}."
    if status and status >= 500:
        return "Try again once the server is ready."
    if status in (400, 422):
        return "Correct model, temperature, max_tokens or extra_body."
    return "Start the server, or correct base_url, which usually ends in /v1."


async def probe(completions: Completions, fields: Mapping[str, Any]) -> RequestError | None:
    """Sends one small request with these fields, and returns why it failed, if it did."""
    try:
        async with asyncio.timeout(_PATIENCE_S):
            await completions.send(ChatTurn([{"role": "user", "content": "Reply with the one word OK."}], fields))
    except TimeoutError:
        return RequestError("timed out")
    except RequestError as failure:
        return failure
    return None


async def require_reachable(endpoint: Endpoint) -> None:
    """Sends a real request, since servers give their list of models without a key, and whatever `model` is."""
    models = await _served_models(endpoint.completions)
    failure = await probe(endpoint.completions, {})
    if failure is None:
        return
    party = endpoint.party
    if failure.is_rate_limit or (models is not None and failure.is_transient):
        logger.warning("The %s is up, but failed a first request (%s). Going on.", party, failure)
        return
    raise BadInput(
        f"{party.section}: the {party.noun} at {endpoint.settings.base_url} cannot be reached ({failure}). "
        + _fix(endpoint, failure, models)
    )
