"""Users' own code in a run: parts that a config names, and judges and reflectors that are passed in Python."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from ...judges.catalogue import CatalogueReflector
from ...judges.function import FunctionJudge, name_of
from ...judges.llm.judge import LlmJudge
from ...plugins.loading import load_object
from ...schemas.calls import AnyJudge, Judge, Reflector
from ...schemas.errors import BadInput
from ...schemas.pair import Pair
from ...schemas.parts import PART_KINDS, OwnPart
from ...schemas.settings import Settings
from ..rules.parts import ALLOWED

REFLECTOR_METHODS = ("contrast", "elicit", "merge", "coach")


def allow_import(name: str, folder: str | os.PathLike[str] = ".") -> None:
    """Import this `module:object`, so that a run which has it as a part can be replayed or resumed."""
    ALLOWED[name] = load_object(name, "--allow-import", Path(folder).absolute(), shared=True)


def own_parts_of(settings: Settings) -> dict[str, OwnPart]:
    parts = {kind: getattr(settings, kind) for kind in PART_KINDS}
    return {kind: part for kind, part in parts.items() if isinstance(part, OwnPart)}


def import_own_parts(settings: Settings, folder: Path, only: Collection[str] | None = None) -> None:
    """Imports the users' parts that settings name. `only` limits that, for settings partly read from a ledger."""
    for kind, part in own_parts_of(settings).items():
        if only is None or part.source in only:
            ALLOWED[part.source] = load_object(part.source, kind, folder)


def as_judges(given: AnyJudge | Mapping[str, AnyJudge] | None) -> dict[str, Judge]:
    if given is None:
        return {}
    named: Mapping[str, Any] = given if isinstance(given, Mapping) else {"main": given}
    return {name: judge if isinstance(judge, Judge) else FunctionJudge(judge) for name, judge in named.items()}


class _WithDefaults:
    """A reflector that has only the methods which its recipe needs."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self.label = getattr(given, "label", name_of(given))
        self.candidates = getattr(given, "candidates", ())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._given, name)


def as_reflector(given: Reflector | Iterable[Pair | Mapping[str, Any]] | None) -> Reflector | None:
    if given is None or isinstance(given, Reflector):
        return given
    if any(hasattr(given, method) for method in REFLECTOR_METHODS):
        return cast(Reflector, _WithDefaults(given))
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise BadInput("A reflector is a list of pairs, or an object with label, candidates, propose and refine.")
    return CatalogueReflector(given)


def _judge_settings(judge: Judge) -> dict[str, Any]:
    if isinstance(judge, LlmJudge):
        return judge.settings.model_dump(exclude_defaults=True)
    return {"function": name_of(judge.function if isinstance(judge, FunctionJudge) else judge)}


def settings_for(judges: Mapping[str, Judge], reflector: Reflector | None) -> dict[str, Any]:
    """How objects that were passed in Python show in the run's settings."""
    reflecting = {"min_share": reflector.min_share} if isinstance(reflector, CatalogueReflector) else {}
    return {
        "judges": {name: _judge_settings(judge) for name, judge in judges.items()},
        "reflector": None if reflector is None else reflecting,
    }
