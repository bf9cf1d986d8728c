"""Judges and reflectors as users pass them in Python, made into what a plan holds."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from ...judges.catalogue import CatalogueReflector
from ...judges.function import FunctionJudge, name_of
from ...judges.llm.judge import LlmJudge
from ...schemas.calls import AnyJudge, Judge, Reflector
from ...schemas.errors import BadInput
from ...schemas.pair import Pair

REFLECTOR_METHODS = ("contrast", "elicit", "merge", "coach")


def as_judges(given: AnyJudge | Mapping[str, AnyJudge] | None) -> dict[str, Judge]:
    named: Mapping[str, Any] = {} if given is None else given if isinstance(given, Mapping) else {"main": given}
    return {name: judge if isinstance(judge, Judge) else FunctionJudge(judge) for name, judge in named.items()}


class _WithDefaults:
    """A reflector that has only the methods which its recipe needs."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self.label, self.candidates = getattr(given, "label", name_of(given)), getattr(given, "candidates", ())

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
