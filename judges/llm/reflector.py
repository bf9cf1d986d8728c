"""A reflector that is a model: it writes pairs from diagnoses, refines skills, writes tasks' criteria, and coaches."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ...schemas.calls import CoachRequest, CriteriaRequest, Finding, Notes, PairRequest, RefineRequest
from ...schemas.facts import ModelCall, Rubric
from . import criteria
from .completions import Question
from .endpoint import TooLong, ask
from .judge import LlmJudge
from .prompting import (
    CAPABILITIES,
    as_data,
    choice_schema,
    filled,
    ids_schema,
    json_reply,
    list_schema,
    record_schema,
    text_schema,
)
from .questions import described
from .replies import capability_of, first_of, json_values, last_value, last_with, lowered, text_of, texts_of
from .transcript import LONGEST_TASK, task_text

_MEMORY_FORM = json_reply('{"memory": "your advice, in under 150 words"}')
T = TypeVar("T")

_WORDING = {"criterion": 200, "condition": 300, "rule": 400, "skill": 1000}
_MOST_EXAMPLES = 8
_PAIR_FORM = json_reply(
    '{"pairs": [{"id": "a-short-name", "criterion": "...", '
    '"condition": "...", "rule": "...", "skill": "...", "capability": "...", "evidence": ["a diagnosis\'s id"], '
    '"counterexamples": ["a diagnosis\'s id"]}]}'
)
_SKILL_FORM = json_reply('{"skill": "the new text, in Markdown"}')


def _coach_question(template: str, request: CoachRequest) -> Question:
    task = request.task.types if request.role == "generator" else [task_text(request.task, LONGEST_TASK)]
    prompt = filled(template, task=as_data("task", task), attempts=as_data("attempts", request.attempts))
    sampling = {"temperature": request.temperature, "max_tokens": request.max_tokens}
    return Question(f"{prompt}\n\n{_MEMORY_FORM}", record_schema(memory=text_schema(1200)), sampling)


def _read_memory(reply: str) -> str | None:
    return text_of(last_value(reply, "memory")) or None


def _shown(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    return [{name: value for name, value in finding._asdict().items() if value} for finding in findings]


def _pair(item: Any) -> dict[str, Any] | None:
    """One proposed pair, or None if a field is missing. The lifecycle checks its evidence."""
    record = lowered(item)
    wording = {name: text_of(record.get(name)) for name in _WORDING}
    capability = capability_of(record.get("capability"))
    if not all(wording.values()) or capability is None:
        return None
    return wording | {
        "id": "-".join(re.findall(r"\w+", text_of(record.get("id")).casefold()))[:60],
        "capability": capability,
        "evidence": texts_of(first_of(record, "evidence", "evidence_ids")),
        "counterexamples": texts_of(first_of(record, "counterexamples", "counter_examples", "counterexample")),
    }


def read_pairs(reply: str) -> list[dict[str, Any]] | None:
    """Parses proposed pairs. An empty list is an answer, and a list of nothing usable is None."""
    values = list(json_values(reply))
    record = last_with(reply, "pairs", "rubrics", "items")
    if record:
        items = first_of(record, "pairs", "rubrics", "items")
    else:
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    if not values or not isinstance(items, list):
        return None
    usable = [pair for pair in map(_pair, items) if pair]
    return None if items and not usable else usable


def read_skill(reply: str) -> str | None:
    return text_of(last_value(reply, "skill")) or None


class LlmReflector:
    """A reflector that uses a judge's model, with its server, limits and prompts."""

    candidates: Sequence[Rubric] = ()

    def __init__(self, judge: LlmJudge) -> None:
        self.judge = judge
        self.label = f"model {judge.settings.model}"

    async def propose(self, request: PairRequest) -> list[dict[str, Any]]:
        def question(ids: Sequence[str]) -> Question:
            summaries = {id_: summary._asdict() for id_, summary in request.summaries.items()}
            records = ({"id": id_, **summaries.get(id_, {}), "items": _shown(request.diagnoses[id_])} for id_ in ids)
            prompt = filled(
                self.judge.prompts["generate"],
                limit=str(request.limit),
                pool=as_data("pool", map(described, request.pool)),
                diagnoses=as_data("diagnoses", records),
            )
            examples = ids_schema(ids, _MOST_EXAMPLES)
            pair = record_schema(
                id=text_schema(40),
                **{name: text_schema(longest) for name, longest in _WORDING.items()},
                capability=choice_schema(CAPABILITIES),
                evidence=examples,
                counterexamples=examples,
            )
            return Question(f"{prompt}\n\n{_PAIR_FORM}", record_schema(pairs=list_schema(pair, request.limit)))

        return await self._about(request.diagnoses, "generate", question, read_pairs, request.notes)

    async def refine(self, request: RefineRequest) -> str | None:
        def question(ids: Sequence[str]) -> Question:
            outcomes = {id_: outcome._asdict() for id_, outcome in request.outcomes.items()}
            records = ({**outcomes.get(id_, {}), "items": _shown(request.failures[id_])} for id_ in ids)
            prompt = filled(
                self.judge.prompts["refine"],
                rubric=as_data("rubric", [described(request.rubric)]),
                skill=as_data("skill", [{"revision": request.skill.version, "text": request.skill.text}]),
                failures=as_data("failures", records),
            )
            return Question(f"{prompt}\n\n{_SKILL_FORM}", record_schema(skill=text_schema(_WORDING["skill"])))

        if not request.failures:
            return None
        return await self._about(request.failures, "refine", question, read_skill, request.notes)

    async def contrast(self, request: CriteriaRequest) -> list[dict[str, Any]]:
        """Criteria that tell a group's rollouts apart, from the final answers if the transcripts are too long."""
        template = self.judge.prompts["contrast"]
        limit = self.judge.settings.max_transcript_chars
        try:
            question = criteria.contrast_question(template, request, limit, whole=True)
            return await self._ask("contrast", question, criteria.read_signed, request.notes)
        except TooLong:
            question = criteria.contrast_question(template, request, limit, whole=False)
            return await self._ask("contrast", question, criteria.read_signed, request.notes)

    async def elicit(self, request: CriteriaRequest) -> list[dict[str, Any]]:
        """Criteria for how two answers differ."""
        limit = self.judge.settings.max_transcript_chars
        question = criteria.elicit_question(self.judge.prompts["elicit"], request, limit)
        return await self._ask("elicit", question, criteria.read_weighted, request.notes)

    async def merge(self, request: CriteriaRequest) -> list[dict[str, Any]]:
        question = criteria.merge_question(self.judge.prompts["merge"], request)
        return await self._ask("merge", question, criteria.read_weighted, request.notes)

    async def coach(self, request: CoachRequest) -> str:
        purpose = "coach_generator" if request.role == "generator" else "coach"
        question = _coach_question(self.judge.prompts[purpose], request)
        return await self._ask(purpose, question, _read_memory, request.notes)

    async def _ask(self, purpose: str, question: Question, read: Callable[[str], T | None], notes: Notes) -> T:
        call_info = ModelCall(purpose=purpose, fingerprint=self.judge.fingerprint_of(purpose))
        return await ask(self.judge.endpoint, question, read, call_info, notes.calls)

    async def _about(
        self,
        rollouts: Mapping[str, Any],
        purpose: str,
        question: Callable[[Sequence[str]], Question],
        read: Callable[[str], T | None],
        notes: Notes,
    ) -> T:
        """Asks about these rollouts, halving them until the prompt fits. They are a random sample already."""
        ids = list(rollouts)
        while True:
            try:
                return await self._ask(purpose, question(ids), read, notes)
            except TooLong:
                if len(ids) <= 1:
                    raise
                notes.unread.update(ids[1::2])
                ids = ids[::2]
