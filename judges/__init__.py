"""Judges and reflectors: in code, or a model behind an OpenAI-compatible URL."""

from .catalogue import CatalogueReflector
from .function import FunctionJudge
from .llm.judge import LlmJudge
from .llm.reflector import LlmReflector

__all__ = ["CatalogueReflector", "FunctionJudge", "LlmJudge", "LlmReflector"]
