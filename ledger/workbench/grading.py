"""`grade`: judges recorded rollouts on the rubrics for which they have no verdict yet."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from ...judges.built_in import BuiltInJudge
from ...judges.llm.usage import Usage
from ...schemas.calls import Case, Judge
from ...schemas.errors import BadInput
from ...schemas.facts import Rubric
from ...schemas.settings import JudgingSettings
from ..log.base import Progress
from ..reports.figures import counted, listed
from ..reports.filters import RolloutFilter
from ..reports.scope import Scope
from ..reports.to_judge import rollouts_to_grade
from ..writer import RunWriter
from .asking import Asking
from .budget import Budget
from .cases import CaseReader, judging_style
from .results import Graded
from .tally import Tally, notes_on_distrust
from .wordings import Chosen

logger = logging.getLogger("rubricdb")


class Grading:
    """Finds the missing verdicts while it has the scope. `run` and `estimate` then need only the log."""

    def __init__(
        self,
        scope: Scope,
        judges: Mapping[str, Judge],
        chosen: Chosen,
        wanted: RolloutFilter,
        style: JudgingSettings | None,
        budget: Budget,
    ) -> None:
        self._run = scope.name
        self._writer = RunWriter(scope.database, scope.name)
        self._reader = CaseReader(scope, judging_style(scope, style, cite=True))
        has_checks = self._reader.style.graded or any(rubric.call for rubric in chosen.rubrics)
        built_in = BuiltInJudge(chosen.rubrics) if has_checks else None
        self._asking = Asking(self._writer, "grade", judges, built_in=built_in, budget=budget, checks_servers=True)
        self._new = chosen.new
        self._notes = list(chosen.notes)
        rubrics = self._with_criteria(chosen.rubrics) if self._asking.needs_transcripts else chosen.rubrics
        if not rubrics:
            raise BadInput(f"Run {scope.name!r} has no rubric with a criterion to judge on. Give a file of rubrics.")
        self._rubrics = {rubric.id: rubric for rubric in rubrics}
        rows = rollouts_to_grade(scope, wanted, rubrics, list(judges))
        self._skipped = sum(row["settled"] for row in rows)
        # Its driver judges none of them either: what broke is no failure of the policy's.
        broken = {row["id"] for row in rows if row["broke"] and row["rubrics"] and scope.run["driven"]}
        self._rows = [row for row in rows if row["rubrics"] and row["id"] not in broken]
        by_others = sum(row["by_others"] for row in rows)
        if not rows:
            self._notes.append("No rollout matches, or none is of a task that these rubrics are for.")
        if broken:
            self._notes.append(f"{counted(len(broken), 'rollout')} broke, and only whole ones are judged.")
        if by_others:
            self._notes.append(
                f"Other judges have given {counted(by_others, 'verdict')}. rejudge asks for those again."
            )
        self._notes += notes_on_distrust(scope, judges, rows)
        for note in self._notes:  # Now, while stopping still saves the calls.
            logger.warning("%s", note)

    def _with_criteria(self, rubrics: Sequence[Rubric]) -> list[Rubric]:
        """Leaves out the rubrics of which a model could be told only the id, as those of an imported log's tests."""
        bare = [rubric.id for rubric in rubrics if not rubric.criterion]
        if bare:
            self._notes.append(f"These have no criterion, so a model is not asked: {listed(bare, 5, 'rubrics')}.")
        return [rubric for rubric in rubrics if rubric.criterion]

    def _cases(self, tally: Tally) -> Iterator[Case]:
        for rollout, row in self._reader.rollouts(self._rows):
            if self._asking.needs_transcripts and not rollout.messages:
                tally.without_transcript += 1
            else:
                yield self._reader.case(rollout, [self._rubrics[one["id"]] for one in row["rubrics"]])

    def _tally(self, limit: int | None, progress: Progress | None) -> Tally:
        if limit is not None and not (type(limit) is int and limit >= 0):
            raise BadInput(f"The limit is a number of rollouts, and not {limit!r:.60}.")
        return Tally(self._rows, len(self._rows[:limit]), progress)

    def estimate(self, limit: int | None, progress: Progress | None) -> Graded:
        """What `run` would do. It asks no judge and records nothing."""
        tally = self._tally(limit, progress)
        usage = Usage()
        for case in islice(self._cases(tally), limit):
            usage += self._asking.budget.estimate([case])
            tally.take([case], [])
            tally.verdicts += len(case.rubrics)
        return self._result(tally, usage, dry_run=True, stopped=not self._asking.budget.covers(usage))

    def run(self, limit: int | None, progress: Progress | None) -> Graded:
        tally = self._tally(limit, progress)
        if self._new:
            self._writer.append(self._writer.stamp(self._new), "grade")
        jobs = (job for case in islice(self._cases(tally), limit) for job in self._asking.by_request(case))
        is_done = self._asking.run(jobs, tally.take)
        return self._result(tally, self._asking.budget.spent, dry_run=False, stopped=not is_done)

    def _result(self, tally: Tally, usage: Usage, *, dry_run: bool, stopped: bool) -> Graded:
        for note in tally.notes():
            logger.warning("%s", note)
        return Graded(
            run=self._run,
            rubrics=list(self._rubrics),
            rollouts=tally.rollouts,
            verdicts=tally.verdicts,
            errors=tally.errors,
            requests=usage.requests,
            prompt_tokens=usage.prompt_tokens,
            completion_tokens=usage.completion_tokens,
            cost=usage.cost if self._asking.budget.has_prices else None,
            skipped=self._skipped,
            left=len(self._rows) - tally.finished - tally.without_transcript,
            over_budget=stopped,
            dry_run=dry_run,
            notes=[*self._notes, *tally.notes()],
        )
