"""A judge that reads the simulated transcripts, and is sometimes wrong or down."""

from collections.abc import Sequence
from random import Random

from ...schemas.calls import MAX_FINDINGS, Assessment, Case, Finding, Judgement
from ...schemas.settings import SimulatorSettings
from .world import Transcript, World

_PASS, _FAIL, _NOT_APPLICABLE = Judgement("pass"), Judgement("fail"), Judgement("not_applicable")
_GRADED = {True: _PASS._replace(score=1.0), False: _FAIL._replace(score=0.0)}
_IN_PART = _FAIL._replace(score=0.5)
OUTAGE = Judgement("error", "simulated outage")


class SimulatedJudge:
    fingerprint = "simulated"

    def __init__(self, world: World, seed: int, settings: SimulatorSettings) -> None:
        self._behaviour_of = world.behaviour_of
        self._seed = seed
        self._settings = settings

    def assess(self, cases: Sequence[Case]) -> list[Assessment]:
        return [self._assess(case) for case in cases]

    def _assess(self, case: Case) -> Assessment:
        random = Random(f"{self._seed}/{case.rollout.id}")
        if random.random() < self._settings.judge_errors:
            return Assessment({rubric.id: OUTAGE for rubric in case.rubrics}, (), OUTAGE.reason)
        transcript = Transcript.of(case.rollout)
        done = dict.fromkeys(transcript.did, True) | dict.fromkeys(transcript.skipped, False)
        judgements = {}
        for rubric in case.rubrics:
            truth = done.get(self._behaviour_of.get(rubric.criterion, rubric.origin or rubric.id))
            mistaken = random.random() < self._settings.judge_noise
            if truth is None:
                judgements[rubric.id] = _NOT_APPLICABLE
            elif case.style.graded:
                judgements[rubric.id] = _IN_PART if mistaken else _GRADED[truth]
            else:
                judgements[rubric.id] = _PASS if truth != mistaken else _FAIL
        skipped = [rubric for rubric in case.candidates if done.get(rubric.id) is False]
        faults = random.sample(skipped, min(len(skipped), MAX_FINDINGS))
        findings = [Finding("fault", rubric.capability, f"Skipped: {rubric.criterion}", rubric.id) for rubric in faults]
        good = [rubric for rubric in case.candidates if done.get(rubric.id)]
        if good:
            rubric = random.choice(good)
            findings.append(Finding("strategy", rubric.capability, rubric.criterion, rubric.id))
        return Assessment(judgements, findings)
