"""Asks a run's judges in order, and turns whatever they do into verdicts and diagnoses."""

from collections.abc import Mapping, Sequence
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


def _assessments(judge: Judge, cases: Sequence[Case]) -> Sequence[Assessment]:
    """The judge's answers. If it raises, each rubric gets an error."""
    try:
        assessments = list(settled(judge.assess(cases)))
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
        verdicts: list[Verdict] = []
        calls: list[ModelCall] = []
        diagnoses = {case.rollout.id: self._diagnosis(case, NO_JUDGE, Assessment()) for case in cases if case.diagnose}
        failed: set[tuple[str, str]] = set()
        for name, judge in self._judges.items():
            left: list[Case] = []
            for case, assessment in zip(cases, _assessments(judge, cases) if cases else (), strict=True):
                unsettled = []
                about = _about(case.rollout, name, fingerprint=verdict_fingerprint(judge, case.style))
                about["shortened_by"] = assessment.shortened_by or None
                place = {"judge": name, "subject": case.rollout.id, **_place(case.rollout)}
                calls += [placed_call(call, place, self._secrets) for call in assessment.calls]
                for rubric in case.rubrics:
                    judgement = assessment.judgements.get(rubric.id)
                    if judgement is not None:
                        verdicts.append(self._verdict(about, rubric, judgement))
                        if verdicts[-1].outcome != "error":
                            continue
                        failed.add((case.rollout.id, rubric.id))
                    unsettled.append(rubric)
                # A judge that did not look must not hide the failure of one that did.
                looked = assessment.findings or assessment.calls or case.candidates
                if case.diagnose and (looked or not diagnoses[case.rollout.id].error):
                    diagnoses[case.rollout.id] = self._diagnosis(case, name, assessment)
                diagnose = case.diagnose and not assessment.findings
                if diagnose or unsettled:
                    left.append(replace(case, rubrics=unsettled, diagnose=diagnose))
            cases = left
        declined = Judgement("error", "no judge took this rubric")
        for case in cases:
            unanswered = (rubric for rubric in case.rubrics if (case.rollout.id, rubric.id) not in failed)
            verdicts += [self._verdict(_about(case.rollout, NO_JUDGE), rubric, declined) for rubric in unanswered]
        return [*verdicts, *diagnoses.values(), *calls]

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
