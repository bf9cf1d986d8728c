"""Finds out, before a model is loaded, whether a judge's server will answer."""

import asyncio
import logging

from ...plugins.servers import without_key
from ...schemas.errors import BadInput, suggest
from .endpoint import Endpoint

logger = logging.getLogger("rubricdb")

_PATIENCE_S = 30.0


async def _served_models(endpoint: Endpoint) -> list[str] | None:
    """None if the server gives no list, which not all do."""
    try:
        async with asyncio.timeout(min(endpoint.timeout_s, _PATIENCE_S)):
            return [without_key(str(model.id), endpoint.key) for model in (await endpoint.client.models.list()).data]
    except Exception:
        return None


def _fix(endpoint: Endpoint, status: int | None, models: list[str] | None) -> str:
    settings = endpoint.settings
    if status in (401, 403):
        if settings.api_key_env:
            return f"Put a valid key in {settings.api_key_env}."
        return "Export a key, and give the variable's name as api_key_env."
    if models and settings.model not in models:
        return suggest(settings.model or "", models).strip() or f"Set model to one of: {', '.join(models[:10])}."
    if status and status >= 500:
        return "Try again once the server is ready."
    if status in (400, 422):
        return "Correct model, max_tokens or extra_body."
    return "Start the server, or correct base_url, which usually ends in /v1."


async def require_reachable(endpoint: Endpoint) -> None:
    """A list of models proves little: servers give it without a key, and whatever `model` is."""
    models = await _served_models(endpoint)
    try:
        async with asyncio.timeout(min(endpoint.timeout_s, _PATIENCE_S)):
            _ = (await endpoint.send("Reply with the one word OK.", {})).choices[0].message
    except Exception as error:
        status = getattr(error, "status_code", None)
        cause = "timed out" if isinstance(error, TimeoutError) else endpoint.cause_of(error)
        is_up_but_failing = models is not None and (status is None or status >= 500)
        if status == 429 or is_up_but_failing:
            logger.warning("The judge %r is up, but failed a first request (%s). Going on.", endpoint.name, cause)
            return
        raise BadInput(
            f"judges.{endpoint.name}: the judge at {endpoint.settings.base_url} cannot be reached ({cause}). "
            + _fix(endpoint, status, models)
        ) from None
