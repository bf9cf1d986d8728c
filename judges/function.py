"""A judge that is a Python function of one rollout and one rubric."""

import inspect
import math
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, get_args

from ..plugins.parameters import NamedParameters
from ..plugins.worker import CallTimedOut, Worker, settled
from ..schemas.calls import Assessment, Case, Finding, Judgement
from ..schemas.errors import USER_CODE_ERRORS, BadInput, describe
from ..schemas.facts import Rubric
from ..schemas.scores import snapped
from ..schemas.values import Outcome, plain_number
from .candidates import findings_on

_PARAMETERS = ("task", "rollout", "rubric")


def name_of(thing: Any) -> str:
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def _wanted_parameters(function: Callable[..., Any]) -> list[str]:
    if not callable(function):
        raise BadInput(f"The judge {function!r:.80} is not a function.")
    parameters = NamedParameters(function)
    missing = parameters.first_missing(_PARAMETERS) or parameters.starred
    if missing:
        raise BadInput(
            f"The judge {name_of(function)} needs {missing!r}. "
            "A judge is called by name, with those of task, rollout and rubric that it takes."
        )
    return list(filter(parameters.takes, _PARAMETERS))


def _source(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def to_judgement(answer: Any) -> Judgement:
    """Reads what a judge function returned: a bool, None, an outcome or a score, alone or with a reason."""
    if isinstance(answer, Judgement):
        return answer
    reason = None
    if isinstance(answer, tuple) and len(answer) == 2:
        answer, reason = answer
    reason = None if reason is None else str(reason)
    answer = plain_number(answer)
    if answer is None:
        return Judgement("not_applicable", reason)
    if isinstance(answer, bool):
        return Judgement("pass" if answer else "fail", reason)
    if isinstance(answer, str) and answer in get_args(Outcome):
        return Judgement(answer, reason)  # pyright: ignore[reportArgumentType]
    if isinstance(answer, int | float) and 0 <= snapped(answer) <= 1:
        return Judgement("pass" if snapped(answer) == 1 else "fail", reason, min(max(float(answer), 0.0), 1.0))
    expected = "a score from 0 to 1" if isinstance(answer, float) and math.isfinite(answer) else "a verdict"
    return Judgement("error", f"the judge returned {answer!r:.200}, which is not {expected}")


class _Raised(NamedTuple):
    error: BaseException


class _RubricId(str):
    """One of a rubric's two ids, which equals either: its author's (`1`), and the run's (`t/1`)."""

    own = ""
    full = ""
    was_matched = False

    def __eq__(self, text: object) -> bool:
        is_equal = isinstance(text, str) and str(text) in (self.own, self.full)
        self.was_matched |= is_equal and not isinstance(text, _RubricId)
        return is_equal

    def __ne__(self, text: object) -> bool:
        return not self == text

    __hash__ = str.__hash__


def _rubric_id(text: str, rubric: Rubric) -> _RubricId:
    id_ = _RubricId(text)
    id_.own = rubric.origin or ""
    id_.full = rubric.id
    return id_


class FunctionJudge:
    """A judge made of a function, which is passed those of `task`, `rollout` and `rubric` that it takes.

    It diagnoses by trying the function on the reflector's candidate rubrics: a fail is a fault.
    """

    def __init__(self, function: Callable[..., Any], timeout_s: float | None = None) -> None:
        self._parameters = _wanted_parameters(function)
        self.function = function
        self.fingerprint = sha256((name_of(function) + _source(function)).encode()).hexdigest()[:16]
        self._timeout_s = timeout_s
        self._worker: Worker | None = None

    def assess(self, cases: Sequence[Case]) -> list[Assessment]:
        return [self._assess(case) for case in cases]

    def _assess(self, case: Case) -> Assessment:
        answers = {rubric.id: self._judge(case, rubric) for rubric in case.rubrics}
        judgements = {id_: judgement for id_, judgement in answers.items() if judgement}
        findings: list[Finding] = []
        error = None
        for candidate in case.candidates if case.diagnose else ():
            judgement = self._judge(case, candidate) or Judgement("not_applicable")
            findings += findings_on(candidate, judgement)
            if judgement.outcome == "error":
                error = f"{candidate.id}: {judgement.reason}"
        return Assessment(judgements, findings, error)

    def _judge(self, case: Case, rubric: Rubric) -> Judgement | None:
        answer = self._answer_by_either_id(case, rubric) if rubric.origin else self._answer(case, rubric)
        if isinstance(answer, _Raised):
            return Judgement("error", describe(answer.error))
        return None if answer is NotImplemented else to_judgement(answer)

    def _answer_by_either_id(self, case: Case, rubric: Rubric) -> Any:
        """Asks under the author's id, and then under the run's, since a dict or a set finds an id by its hash."""
        own_id = _rubric_id(rubric.origin or "", rubric)
        answer = self._answer(case, rubric.model_copy(update={"id": own_id}))
        is_unknown = answer is NotImplemented or (isinstance(answer, _Raised) and isinstance(answer.error, KeyError))
        if not is_unknown or own_id.was_matched or "rubric" not in self._parameters:
            return answer
        full_id = _rubric_id(rubric.id, rubric)
        second_answer = self._answer(case, rubric.model_copy(update={"id": full_id}))
        # Or a function that declines a rubric by its author's id would now judge it.
        return second_answer if full_id.was_matched else answer

    def _answer(self, case: Case, rubric: Rubric) -> Any:
        available = {"task": case.task, "rollout": case.rollout, "rubric": rubric}
        try:
            return self._call({name: available[name] for name in self._parameters})
        except USER_CODE_ERRORS as error:
            return _Raised(error)

    def _call(self, arguments: dict[str, Any]) -> Any:
        if self._timeout_s is None:  # In the caller's thread, where a checker's own signal-based timeout works.
            return settled(self.function(**arguments))
        self._worker = self._worker or Worker()
        try:
            return self._worker.call(lambda: self.function(**arguments), timeout_s=self._timeout_s)
        except CallTimedOut:
            self._worker.stop()
            self._worker = None
            raise
