"""Asks a run's judges in order, and turns whatever they do into verdicts and diagnoses."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from pydantic import ValidationError

from ..plugins.worker import settled
from ..schemas.calls import MAX_FINDINGS, Assessment, Case, Finding, Judge, Judgement
from ..schemas.errors import USER_CODE_ERRORS, describe
from ..schemas.facts import Diagnosis, ModelCall, Rollout, Rubric, Verdict
from ..schemas.secrets import masked
from ..schemas.values import NO_JUDGE
from .llm.judge import verdict_fingerprint

Judged = Verdict | Diagnosis | ModelCall


def assessments_from(answer: Callable[[], Any], cases: Sequence[Case]) -> Sequence[Assessment]:
    """A judge's answers. If it raises, each rubric gets an error."""
    try:
        assessments = list(answer())
        if len(assessments) != len(cases) or not all(isinstance(one, Assessment) for one in assessments):
            raise ValueError(f"the judge should return one Assessment for each of its {len(cases)} cases")
    except USER_CODE_ERRORS as error:
        failure = Judgement("error", describe(error))
        return [Assessment({rubric.id: failure for rubric in case.rubrics}, (), failure.reason) for case in cases]
    return assessments


def _sampled(findings: Sequence[Finding], kind: str, rollout: str) -> list[Finding]:
    """A sample of the findings of one kind. With the first few, a fault that a catalogue lists late would never
    show.
    """
    own = [finding for finding in findings if finding.kind == kind]
    return own if len(own) <= MAX_FINDINGS else Random(rollout).sample(own, MAX_FINDINGS)


def _place(rollout: Rollout) -> dict[str, Any]:
    return {"run": rollout.run, "branch": rollout.branch, "step": rollout.step}


def _about(rollout: Rollout, judge: str, **source: Any) -> dict[str, Any]:
    """What one judge's verdicts on a rollout have in common."""
    return {**_place(rollout), "split": rollout.split, "rollout": rollout.id, "judge": judge, **source}


def _item(finding: Finding) -> dict[str, Any]:
    return {name: value for name, value in finding._asdict().items() if value != ()}


def placed_call(call: ModelCall, place: Mapping[str, Any], secrets: list[str]) -> ModelCall:
    """The call, with its run and step filled in and its secrets masked."""
    return call.model_copy(update={**place, "error": masked(call.error, secrets), "raw": masked(call.raw, secrets)})


class Panel:
    """A chain of judges, in which each is asked what those before it left out or failed on."""

    def __init__(self, judges: Mapping[str, Judge], secrets: list[str]) -> None:
        self._judges = judges
        self._secrets = secrets

    def judge(self, cases: Sequence[Case]) -> list[Judged]:
        """At least one verdict for each rubric asked about, and one diagnosis for each that was asked for."""
        pending = self.begin(cases)
        while pending.next_judge is not None:
            pending.take(pending.ask())
        return pending.result()

    def begin(self, cases: Sequence[Case]) -> "PendingCases":
        return PendingCases(self._judges, cases, self._secrets)


class PendingCases:
    """Some cases on their way along a panel. `cases` are what is left of them for the next judge."""

    def __init__(self, judges: Mapping[str, Judge], cases: Sequence[Case], secrets: list[str]) -> None:
        self.cases = cases
        self._unasked = deque(judges.items())
        self._secrets = secrets
        self._verdicts: list[Verdict] = []
        self._calls: list[ModelCall] = []
        self._diagnoses = {
            one.rollout.id: self._diagnosis(one, NO_JUDGE, Assessment()) for one in cases if one.diagnose
        }
        self._failed: set[tuple[str, str]] = set()

    @property
    def next_judge(self) -> Judge | None:
        """The judge to ask next. None once the cases are settled, or no judge is left."""
        return self._unasked[0][1] if self._unasked and self.cases else None

    def ask(self) -> Sequence[Assessment]:
        """Asks the next judge, in the caller's thread, and leaves its answer for `take`."""
        _, judge = self._unasked[0]
        return assessments_from(lambda: settled(judge.assess(self.cases)), self.cases)

    def take(self, assessments: Sequence[Assessment]) -> None:
        """Takes the next judge's assessments, one for each of `cases`."""
        name, judge = self._unasked.popleft()
        pairs = zip(self.cases, assessments, strict=True)
        left = [self._take_assessment(name, judge, case, assessment) for case, assessment in pairs]
        self.cases = [case for case in left if case.rubrics or case.diagnose]

    def result(self) -> list[Judged]:
        declined = Judgement("error", "no judge took this rubric")
        unanswered = [
            self._verdict(_about(case.rollout, NO_JUDGE), rubric, declined)
            for case in self.cases
            for rubric in case.rubrics
            if (case.rollout.id, rubric.id) not in self._failed
        ]
        return [*self._verdicts, *unanswered, *self._diagnoses.values(), *self._calls]

    def _take_assessment(self, name: str, judge: Judge, case: Case, assessment: Assessment) -> Case:
        """Returns what is left of the case."""
        rollout = case.rollout
        about = _about(rollout, name, fingerprint=verdict_fingerprint(judge, case.style))
        about["shortened_by"] = assessment.shortened_by or None
        place = {"judge": name, "subject": rollout.id, **_place(rollout)}
        self._calls += [placed_call(call, place, self._secrets) for call in assessment.calls]
        unsettled = []
        for rubric in case.rubrics:
            judgement = assessment.judgements.get(rubric.id)
            if judgement is not None:
                self._verdicts.append(self._verdict(about, rubric, judgement))
                if self._verdicts[-1].outcome != "error":
                    continue
                self._failed.add((rollout.id, rubric.id))
            unsettled.append(rubric)
        # A judge that did not look must not hide the failure of one that did.
        looked = assessment.findings or assessment.calls or case.candidates
        if case.diagnose and (looked or not self._diagnoses[rollout.id].error):
            self._diagnoses[rollout.id] = self._diagnosis(case, name, assessment)
        return replace(case, rubrics=unsettled, diagnose=case.diagnose and not assessment.findings)

    def _verdict(self, about: dict[str, Any], rubric: Rubric, judgement: Judgement) -> Verdict:
        fields = {**about, "rubric": rubric.id, "version": rubric.version}
        try:
            outcome, reason, score = judgement
            if reason is not None:
                fields["cause" if outcome == "error" else "reason"] = masked(reason, self._secrets)
            return Verdict(outcome=outcome, score=score, **fields)
        except (ValidationError, TypeError, ValueError):
            cause = masked(f"the judge returned {judgement!r:.200}, which is not a verdict", self._secrets)
            return Verdict(outcome="error", **fields | {"reason": None, "cause": cause})

    def _diagnosis(self, case: Case, judge: str, assessment: Assessment) -> Diagnosis:
        faults = _sampled(assessment.findings, "fault", case.rollout.id)
        strategies = _sampled(assessment.findings, "strategy", case.rollout.id)
        return Diagnosis(
            **_place(case.rollout),
            rollout=case.rollout.id,
            judge=judge,
            faults=len(faults),
            strategies=len(strategies),
            error=masked(assessment.diagnosis_error, self._secrets),
            items=masked([_item(finding) for finding in faults + strategies], self._secrets),
        )
