"""Graded judging: one request for each rubric, on the final answer alone, rated 0, 1 or 2."""

from ...schemas.calls import Case, Judgement
from ...schemas.facts import Rubric
from ...schemas.settings import JudgeSettings
from .completions import Question
from .prompting import as_data, filled, json_reply, record_schema
from .replies import lowered, unambiguous_values
from .transcript import LONGEST_TASK, final_answer, shortened, task_text

_FORM = json_reply('{"score": 0, 1 or 2}')
_GRADES = {"0": 0, "1": 1, "2": 2, "0.0": 0, "1.0": 1, "2.0": 2}


def grading_question(template: str, case: Case, rubric: Rubric, settings: JudgeSettings) -> tuple[Question, int]:
    """The question, and how many of the answer's characters it leaves out."""
    answer = final_answer(case.rollout, with_thinking=case.style.show_thinking)
    limit = settings.max_transcript_chars
    prompt = filled(
        template,
        question=as_data("question", [task_text(case.task, LONGEST_TASK)]),
        response=as_data("response", [shortened(answer, limit)]),
        description=as_data("description", [" ".join(filter(None, (rubric.criterion, rubric.rule)))]),
    )
    schema = record_schema(score={"type": "integer", "enum": [0, 1, 2]})
    return Question(f"{prompt}\n\n{_FORM}", schema), max(0, len(answer) - (limit or len(answer)))


def read_grade(reply: str) -> int | None:
    """The reply's grade, or None unless it gives exactly one."""
    records = map(lowered, unambiguous_values(reply))
    given = {str(record["score"]).strip() for record in records if "score" in record}
    return _GRADES.get(given.pop()) if len(given) == 1 else None


def graded(rubric: Rubric, grade: int) -> Judgement:
    """The judgement for a grade, which says how far the description holds. Of a fault, 0 is what is desired."""
    score = 1 - grade / 2 if rubric.weight < 0 else grade / 2
    return Judgement("pass" if score == 1 else "fail", None, score)
