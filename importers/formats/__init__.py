"""Other tools' logs, one module to a format."""

from . import (
    atif,
    harbor,
    healthbench,
    inspect,
    langfuse,
    mini_swe_agent,
    nemo_gym,
    openai_chat,
    openhands,
    otel,
    swe_agent,
    tau2_bench,
    tau_bench,
    trl,
    verifiers,
    verl,
    vitabench,
)
from .protocol import Format

# The first that recognises a file reads it, so the loosest come last.
FORMATS: tuple[Format, ...] = (
    inspect,
    harbor,
    atif,
    tau2_bench,
    vitabench,
    otel,
    langfuse,
    nemo_gym,
    swe_agent,
    mini_swe_agent,
    openhands,
    tau_bench,
    healthbench,
    trl,
    verl,
    verifiers,
    openai_chat,
)
