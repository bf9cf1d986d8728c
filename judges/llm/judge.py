"""A judge that is a model behind an OpenAI-compatible URL. It diagnoses in the same call."""

import asyncio
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

from ...plugins.worker import settled
from ...schemas.calls import Assessment, Case, Finding, Judge, Judgement
from ...schemas.errors import CallFailed
from ...schemas.facts import ModelCall, Rubric
from ...schemas.settings import JudgeSettings, JudgingSettings
from ...schemas.validation import validated
from ...schemas.values import to_json
from ..candidates import findings_on
from .completions import Question, Reply
from .endpoint import Endpoint, TooLong, ask
from .grading import graded, read_grade
from .health_check import require_reachable
from .prompting import read_prompts
from .questions import CaseQuestions, Part
from .replies import begins_with_json
from .verdicts import read_diagnosis, read_verdicts
from .windows import combined, is_decided

_SHAPES_AN_ANSWER = {"model", "temperature", "max_tokens", "rubrics_per_call", "max_transcript_chars", "extra_body"}
# A fingerprint names only what differs from this, so that those in older ledgers keep their meaning.
_SHOWS_ALL = JudgingSettings(show_thinking=True, show_guidance=True).model_dump(exclude={"cite"})


def _failure(error: CallFailed) -> Judgement:
    hint = ". max_transcript_chars would shorten it, and window_chars split it" if isinstance(error, TooLong) else ""
    return Judgement("error", f"{error}{hint}")


class LlmJudge:
    """A model behind an OpenAI-compatible URL, as a judge: `LlmJudge("http://localhost:8000/v1", "my-model")`.

    It takes the other settings of a config's `[judges.NAME]` as keywords. `name` is for messages.
    """

    def __init__(self, base_url: str, model: str, *, name: str = "main", **settings: Any) -> None:
        folder = Path(settings["prompts"]).expanduser() if settings.get("prompts") else None
        given = settings | {"base_url": base_url, "model": model, "prompts": folder and str(folder)}
        self.settings = validated(JudgeSettings, given, "LlmJudge", noun="setting")
        self.endpoint = Endpoint(self.settings, name)
        self.prompts = read_prompts(folder)
        self.fingerprint = self.fingerprint_under(JudgingSettings())

    def fingerprint_under(self, style: JudgingSettings) -> str:
        """The fingerprint of the verdicts that it gives when it is shown what `style` says."""
        # `cite` is left out: citations are written after the verdict, and are no reason to ask for it again.
        differences = {name: getattr(style, name) for name, all_ in _SHOWS_ALL.items() if getattr(style, name) != all_}
        if self.settings.window_chars:
            differences["windows"] = [self.settings.window_chars, self.prompts["window"]]
        return self.fingerprint_of("judge", "diagnose", "grade", more=differences or None)

    def fingerprint_of(self, *prompts: str, more: Any = None) -> str:
        """A hash of these prompts and of the settings that shape an answer. The URL is not among them."""
        parts = [self.settings.model_dump(include=_SHAPES_AN_ANSWER), [self.prompts[name] for name in prompts], more]
        return sha256(to_json(parts).encode()).hexdigest()[:16]

    def require_reachable(self) -> None:
        """Sends one small request, and raises `BadInput`, with the fix, if the judge cannot be used."""
        settled(require_reachable(self.endpoint))

    def assess(self, cases: Sequence[Case]) -> list[Assessment]:
        return settled(self.assess_concurrently(cases))

    async def assess_concurrently(self, cases: Sequence[Case]) -> list[Assessment]:
        """As `assess`, for a caller on the shared event loop."""
        return await asyncio.gather(*(_RolloutJudging(self, case).assessment() for case in cases))


def verdict_fingerprint(judge: Judge, style: JudgingSettings) -> str:
    """What a judge's verdicts are recorded with. Only a model's depend on what it is shown."""
    return judge.fingerprint_under(style) if isinstance(judge, LlmJudge) else judge.fingerprint


class _RolloutJudging:
    """The calls about one rollout."""

    def __init__(self, judge: LlmJudge, case: Case) -> None:
        self._judge = judge
        self._questions = CaseQuestions(case, judge.settings, judge.prompts)
        self._fingerprint = judge.fingerprint_under(case.style)
        self._judgements: dict[str, Judgement] = {}
        self._findings: list[Finding] = []
        self._diagnosis_error: str | None = None
        self._calls: list[ModelCall] = []

    async def assessment(self) -> Assessment:
        questions = self._questions
        asking = [self._ask_in_windows(part) for part in questions.parts]
        await asyncio.gather(*asking, *map(self._grade, questions.to_grade))
        for candidate in questions.candidates:
            judgement = self._judgements.pop(candidate.id)
            self._findings += findings_on(candidate, judgement)
            if judgement.outcome == "error":
                self._diagnosis_error = judgement.reason
        return Assessment(self._judgements, self._findings, self._diagnosis_error, self._calls, questions.shortened_by)

    async def _grade(self, rubric: Rubric) -> None:
        question = self._questions.on_the_answer(rubric)
        call_info = ModelCall(purpose="grade", fingerprint=self._fingerprint)
        try:
            grade = await ask(self._judge.endpoint, question, read_grade, call_info, self._calls)
            self._judgements[rubric.id] = graded(rubric, grade)
        except CallFailed as error:
            self._judgements[rubric.id] = _failure(error)

    async def _ask_in_windows(self, part: Part) -> None:
        """Asks about each window in turn, with what the earlier ones found. Most transcripts are one window."""
        earlier: dict[str, list[Judgement]] = {rubric.id: [] for rubric in part.rubrics}
        for window in range(self._questions.windows):
            undecided = [rubric for rubric in part.rubrics if not is_decided(earlier[rubric.id])]
            if undecided or part.diagnose:
                answers = await self._ask(Part(undecided, part.diagnose), window, earlier)
                for id_, judgement in answers.items():
                    earlier[id_].append(judgement)
        for id_, judgements in earlier.items():
            self._judgements[id_] = self._questions.citing_the_record(combined(judgements))

    async def _ask(self, part: Part, window: int, earlier: Mapping[str, list[Judgement]]) -> dict[str, Judgement]:
        """Asks for verdicts on these rubrics, and for a diagnosis. A retry asks only for what is still missing."""
        answers: dict[str, Judgement] = {}
        findings: list[Finding] | None = None if part.diagnose else []

        def missing() -> list[Rubric]:
            return [rubric for rubric in part.rubrics if rubric.id not in answers]

        def question() -> Question:
            return self._questions.on_the_transcript(Part(missing(), findings is None), window, earlier)

        def read(reply: Reply) -> None:
            nonlocal findings
            # A reply that is cut off amid prose may be thinking still, and its JSON a draft.
            if not reply.is_cut_off or begins_with_json(reply.text):
                faults = {rubric.id for rubric in part.rubrics if rubric.weight < 0}
                answers.update(read_verdicts(reply.text, [rubric.id for rubric in missing()], faults))
            if findings is None and not reply.is_cut_off:
                findings = read_diagnosis(reply.text, [rubric.id for rubric in self._questions.pool])
            left = [rubric.id for rubric in missing()]
            if left:
                more = " and more" if len(left) > 3 else ""
                reply.lacks(f"verdict on {', '.join(left[:3])}{more}")
            elif findings is None:
                reply.lacks("diagnosis")

        call_info = ModelCall(purpose="judge", fingerprint=self._fingerprint)
        try:
            await self._judge.endpoint.ask_until_read(question, read, call_info, self._calls)
        except CallFailed as error:
            answers |= dict.fromkeys((rubric.id for rubric in missing()), _failure(error))
            if findings is None:
                self._diagnosis_error = _failure(error).reason
        self._findings += findings or []
        return answers
