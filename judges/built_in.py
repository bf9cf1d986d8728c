"""The verdicts that need no judge: on expected tool calls, and on a graded rollout that gave no answer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ..schemas.calls import Assessment, Case, Judgement
from ..schemas.facts import Rubric
from .expected_calls import calls_made, which_were_made
from .llm.grading import graded
from .llm.transcript import final_answer


class BuiltInJudge:
    """Checks tool calls and empty answers. It needs all active `rubrics`, since expected calls compete for a match."""

    fingerprint = "built-in-2"

    def __init__(self, rubrics: Iterable[Rubric] = ()) -> None:
        self._expected: dict[str | None, list[Rubric]] = defaultdict(list)
        for rubric in rubrics:
            if rubric.call:
                self._expected[rubric.task].append(rubric)

    def assess(self, cases: Sequence[Case]) -> list[Assessment]:
        return [self._assess(case) for case in cases]

    def _assess(self, case: Case) -> Assessment:
        competing = [*self._expected[None], *self._expected[case.task.id], *case.rubrics]
        expected = {rubric.id: rubric.call for rubric in competing if rubric.call}
        was_made = dict(zip(expected, which_were_made(list(expected.values()), calls_made(case.rollout)), strict=True))
        is_unanswered = case.style.graded and not final_answer(case.rollout)
        judgements: dict[str, Judgement] = {}
        for rubric in case.rubrics:
            if rubric.call:
                judgements[rubric.id] = Judgement("pass" if was_made[rubric.id] else "fail")
            elif is_unanswered:
                judgements[rubric.id] = graded(rubric, 0)._replace(reason="There is no final answer.")
        return Assessment(judgements)
