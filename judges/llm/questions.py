"""The questions that a model is asked about one rollout."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from ...schemas.calls import Case, Judgement
from ...schemas.citations import renumbered
from ...schemas.facts import Rollout, Rubric
from ...schemas.settings import JudgeSettings
from .completions import Question
from .grading import grading_question
from .prompting import as_data, filled
from .transcript import LONGEST_TASK, shown_messages, task_text
from .verdicts import reply_form, reply_schema
from .visibility import as_judged, hide_media, recorded_positions
from .windows import carried_over, in_windows

_OF_A_FAULT = "The criterion describes a mistake. The agent fails if it made this mistake, and passes if it did not."


def described(rubric: Rubric) -> dict[str, str]:
    """A rubric as a model is shown it."""
    wording = {
        name: getattr(rubric, name) for name in ("id", "criterion", "condition", "rule") if getattr(rubric, name)
    }
    return wording | {"fault": _OF_A_FAULT} if rubric.weight < 0 else wording


def _as_shown(rollout: Rollout, case: Case) -> Rollout:
    judged = as_judged(rollout, case.task, case.style)
    return hide_media(judged) if case.hides_media else judged


class Part(NamedTuple):
    """What one request asks for: verdicts on these rubrics, and perhaps a diagnosis."""

    rubrics: Sequence[Rubric]
    diagnose: bool


class CaseQuestions:
    """Splits a case into requests, and words each: one for each of `to_grade`, and for each part in each window."""

    def __init__(self, case: Case, settings: JudgeSettings, prompts: Mapping[str, str]) -> None:
        self._recorded = case.rollout
        self._case = replace(case, rollout=_as_shown(case.rollout, case))
        self._settings = settings
        self._prompts = prompts
        own = {rubric.id for rubric in case.rubrics}
        self.pool = list({rubric.id: rubric for rubric in (*case.pool, *case.rubrics)}.values())
        self.candidates = [rubric for rubric in case.candidates if case.diagnose and rubric.id not in own]
        self.to_grade = case.rubrics if case.style.graded else ()
        self.shortened_by = 0  # Characters of the rollout that the last question left out.

    @property
    def parts(self) -> list[Part]:
        case = self._case
        size = self._settings.rubrics_per_call
        rubrics = [*case.rubrics[len(self.to_grade) :], *self.candidates]
        # A reflector with candidates picks among those alone, and has no use for a diagnosis in words.
        diagnose = case.diagnose and not case.candidates
        starts = range(0, len(rubrics), size) or range(1 if diagnose else 0)
        return [Part(rubrics[start : start + size], diagnose and start == 0) for start in starts]

    @property
    def windows(self) -> int:
        return len(self._windows)

    def all(self) -> list[Question]:
        """Every question of the case, if no reply is asked for again and no window ends it early."""
        on_transcript = [self.on_the_transcript(part, n, {}) for part in self.parts for n in range(self.windows)]
        return [*on_transcript, *map(self.on_the_answer, self.to_grade)]

    def on_the_answer(self, rubric: Rubric) -> Question:
        question, self.shortened_by = grading_question(self._prompts["grade"], self._case, rubric, self._settings)
        return question

    def on_the_transcript(self, part: Part, window: int, earlier: Mapping[str, Sequence[Judgement]]) -> Question:
        """The question on one window. `earlier` has each rubric's verdicts in the windows before it."""
        case = self._case
        ids = [rubric.id for rubric in part.rubrics]
        result = {"reward": case.rollout.reward} if case.style.show_reward else {}
        fields = {
            "transcript": as_data("transcript", self._windows[window]),
            "rubrics": as_data("rubrics", map(described, part.rubrics)),
            "reward": as_data("verifier", [result | {"cut_off": case.rollout.truncated}]),
            "answer": as_data("answer", [case.task.answer]),
        }
        sections = [filled(self._prompts["judge"], **fields)]
        if self.windows > 1:
            so_far = as_data("earlier", (carried_over(id_, earlier[id_]) for id_ in ids if earlier.get(id_)))
            place = {"number": str(window + 1), "count": str(self.windows)}
            sections.append(filled(self._prompts["window"], earlier=so_far, **place))
        if part.diagnose:
            others = (described(rubric) for rubric in self.pool if rubric.id not in ids)
            sections.append(filled(self._prompts["diagnose"], other_rubrics=as_data("other_rubrics", others)))
        if part.diagnose and case.better:
            sections.append(self._comparison(case.better))
        form = {"diagnose": part.diagnose, "cite": case.style.cite}
        sections.append(reply_form(ids, **form))
        return Question("\n\n".join(sections), reply_schema(ids, [rubric.id for rubric in self.pool], **form))

    def citing_the_record(self, judgement: Judgement) -> Judgement:
        """The judgement with its citations as recorded. The model numbers only the messages that it was shown."""
        if not self._case.style.cite or judgement.outcome == "error":
            return judgement
        return judgement._replace(reason=renumbered(judgement.reason, self._positions))

    @cached_property
    def _positions(self) -> dict[int, int]:
        return recorded_positions(self._recorded, self._case.task, self._case.style)

    @cached_property
    def _windows(self) -> list[list[Any]]:
        case = self._case
        limit = self._settings.max_transcript_chars
        shown = {"tool_results": case.style.show_tool_results, "numbered": case.style.cite}
        messages, self.shortened_by = shown_messages(case.rollout, limit, **shown)
        # An environment opens with its task, but a recorded rollout may hold the replies alone.
        if not any(message.get("role") == "user" for message in case.rollout.messages):
            messages = [{"role": "user", "content": task_text(case.task, limit or LONGEST_TASK)}, *messages]
        size = self._settings.window_chars
        return in_windows(messages, size) if size else [messages]

    def _comparison(self, better: Rollout) -> str:
        case = self._case
        limit = self._settings.max_transcript_chars or self._settings.window_chars
        judged = _as_shown(better, case)
        # The system prompt is most often the same, and long.
        own = [one for one in judged.messages if one.get("role") != "system" or one not in case.rollout.messages]
        judged = judged.model_copy(update={"messages": own})
        messages, _ = shown_messages(judged, limit, tool_results=case.style.show_tool_results)
        return filled(self._prompts["compare"], better_attempt=as_data("better_attempt", messages))
