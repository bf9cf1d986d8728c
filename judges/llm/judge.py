"""A judge that is a model behind an OpenAI-compatible URL. It diagnoses in the same call."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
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
from .grading import graded, grading_question, read_grade
from .health_check import require_reachable
from .prompting import as_data, filled, read_prompts
from .replies import begins_with_json
from .transcript import LONGEST_TASK, shown_messages, task_text
from .verdicts import read_diagnosis, read_verdicts, reply_form, reply_schema
from .visibility import as_judged

_SHAPES_AN_ANSWER = {"model", "temperature", "max_tokens", "rubrics_per_call", "max_transcript_chars", "extra_body"}
# A fingerprint names only what differs from this, so that those in older ledgers keep their meaning.
_SHOWS_ALL = JudgingSettings(show_thinking=True, show_guidance=True).model_dump()
_OF_A_FAULT = "The criterion describes a mistake. The agent fails if it made this mistake, and passes if it did not."


def described(rubric: Rubric) -> dict[str, str]:
    """A rubric as a model is shown it."""
    wording = {
        name: getattr(rubric, name) for name in ("id", "criterion", "condition", "rule") if getattr(rubric, name)
    }
    return wording | {"fault": _OF_A_FAULT} if rubric.weight < 0 else wording


def _failure(error: CallFailed) -> Judgement:
    hint = ". max_transcript_chars would shorten it" if isinstance(error, TooLong) else ""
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
        differences = {name: value for name, value in style.model_dump().items() if value != _SHOWS_ALL[name]}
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
        self._case = replace(case, rollout=as_judged(case.rollout, case.task, case.style))
        self._fingerprint = judge.fingerprint_under(case.style)
        self._pool = list({rubric.id: rubric for rubric in (*case.pool, *case.rubrics)}.values())
        self._judgements: dict[str, Judgement] = {}
        self._findings: list[Finding] | None = None
        self._diagnosis_error: str | None = None
        self._calls: list[ModelCall] = []
        self._shortened_by = 0

    async def assessment(self) -> Assessment:
        case = self._case
        size = self._judge.settings.rubrics_per_call
        own = {rubric.id for rubric in case.rubrics}
        candidates = [rubric for rubric in case.candidates if case.diagnose and rubric.id not in own]
        to_grade = case.rubrics if case.style.graded else ()
        rubrics = [*case.rubrics[len(to_grade) :], *candidates]
        # A reflector with candidates picks among those alone, and has no use for a diagnosis in words.
        diagnose = case.diagnose and not case.candidates
        parts = [rubrics[start : start + size] for start in range(0, len(rubrics), size)]
        if diagnose and not parts:
            parts = [[]]
        asking = [self._ask(part, diagnose and number == 0) for number, part in enumerate(parts)]
        await asyncio.gather(*asking, *map(self._grade, to_grade))
        findings = self._findings or []
        for candidate in candidates:
            judgement = self._judgements.pop(candidate.id)
            findings += findings_on(candidate, judgement)
            if judgement.outcome == "error":
                self._diagnosis_error = judgement.reason
        return Assessment(self._judgements, findings, self._diagnosis_error, self._calls, self._shortened_by)

    async def _grade(self, rubric: Rubric) -> None:
        judge = self._judge
        question, self._shortened_by = grading_question(judge.prompts["grade"], self._case, rubric, judge.settings)
        call_info = ModelCall(purpose="grade", fingerprint=self._fingerprint)
        try:
            grade = await ask(judge.endpoint, question, read_grade, call_info, self._calls)
            self._judgements[rubric.id] = graded(rubric, grade)
        except CallFailed as error:
            self._judgements[rubric.id] = _failure(error)

    async def _ask(self, rubrics: Sequence[Rubric], diagnose: bool) -> None:
        """Asks for verdicts on these rubrics, and for a diagnosis. A retry asks only for what is still missing."""

        def missing() -> list[Rubric]:
            return [rubric for rubric in rubrics if rubric.id not in self._judgements]

        def question() -> Question:
            return self._question(missing(), diagnose and self._findings is None)

        def read(reply: Reply) -> None:
            # A reply that is cut off amid prose may be thinking still, and its JSON a draft.
            if not reply.is_cut_off or begins_with_json(reply.text):
                faults = {rubric.id for rubric in rubrics if rubric.weight < 0}
                self._judgements |= read_verdicts(reply.text, [rubric.id for rubric in missing()], faults)
            if diagnose and self._findings is None and not reply.is_cut_off:
                self._findings = read_diagnosis(reply.text, [rubric.id for rubric in self._pool])
            left = [rubric.id for rubric in missing()]
            if left:
                more = " and more" if len(left) > 3 else ""
                reply.lacks(f"verdict on {', '.join(left[:3])}{more}")
            elif diagnose and self._findings is None:
                reply.lacks("diagnosis")

        call_info = ModelCall(purpose="judge", fingerprint=self._fingerprint)
        try:
            await self._judge.endpoint.ask_until_read(question, read, call_info, self._calls)
        except CallFailed as error:
            self._judgements |= dict.fromkeys((rubric.id for rubric in missing()), _failure(error))
            if diagnose and self._findings is None:
                self._diagnosis_error = _failure(error).reason

    def _question(self, rubrics: Sequence[Rubric], diagnose: bool) -> Question:
        case = self._case
        prompts = self._judge.prompts
        limit = self._judge.settings.max_transcript_chars
        messages, self._shortened_by = shown_messages(case.rollout, limit, tool_results=case.style.show_tool_results)
        # An environment opens with its task, but a recorded rollout may hold the replies alone.
        if not any(message.get("role") == "user" for message in case.rollout.messages):
            messages = [{"role": "user", "content": task_text(case.task, limit or LONGEST_TASK)}, *messages]
        ids = [rubric.id for rubric in rubrics]
        result = {"reward": case.rollout.reward} if case.style.show_reward else {}
        sections = [
            filled(
                prompts["judge"],
                transcript=as_data("transcript", messages),
                rubrics=as_data("rubrics", map(described, rubrics)),
                reward=as_data("verifier", [result | {"cut_off": case.rollout.truncated}]),
                answer=as_data("answer", [case.task.answer]),
            )
        ]
        if diagnose:
            others = (described(rubric) for rubric in self._pool if rubric.id not in ids)
            sections.append(filled(prompts["diagnose"], other_rubrics=as_data("other_rubrics", others)))
        sections.append(reply_form(ids, diagnose=diagnose))
        schema = reply_schema(ids, [rubric.id for rubric in self._pool], diagnose=diagnose)
        return Question("\n\n".join(sections), schema)
