"""Imports the parts that users have written. Their names come from a config or a caller, never from a ledger."""

import os
from collections.abc import Collection
from pathlib import Path

from ...plugins.loading import load_object
from ...schemas.parts import PART_KINDS, OwnPart
from ...schemas.settings import Settings
from ..rules.parts import ALLOWED


def allow_import(name: str, folder: str | os.PathLike[str] = ".") -> None:
    """Import this `module:object`, so that a run which has it as a part can be replayed or resumed."""
    ALLOWED[name] = load_object(name, "--allow-import", Path(folder).absolute(), shared=True)


def own_parts_of(settings: Settings) -> dict[str, OwnPart]:
    return {kind: part for kind in PART_KINDS if isinstance(part := getattr(settings, kind), OwnPart)}


def import_own_parts(settings: Settings, folder: Path, only: Collection[str] | None = None) -> None:
    """`only` is for settings that were partly read from a ledger."""
    for kind, part in own_parts_of(settings).items():
        if only is None or part.source in only:
            ALLOWED[part.source] = load_object(part.source, kind, folder)
