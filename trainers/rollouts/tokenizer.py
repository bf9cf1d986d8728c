"""A model's chat without its weights, for a process that samples from a server."""

from pathlib import Path
from typing import Any

from ...schemas.errors import BadInput, describe
from ...schemas.settings import ModelSettings
from ..model.source import model_source
from .chat import Chat, chat_of


def load_chat(settings: ModelSettings, folder: Path) -> Chat:
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    source = model_source(settings, folder)
    options: dict[str, Any] = {"revision": settings.revision, "trust_remote_code": False}
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, **options)
        try:
            generation = GenerationConfig.from_pretrained(source, revision=settings.revision)
        except OSError:  # The model has no generation_config.json.
            generation = GenerationConfig.from_model_config(AutoConfig.from_pretrained(source, **options))
    except (OSError, ValueError) as error:
        raise BadInput(f"model.name: the tokenizer of {settings.name!r} cannot be loaded. {describe(error)}") from None
    return chat_of(tokenizer, generation, settings)
