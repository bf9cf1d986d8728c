"""`rejudge`: adds a judge's verdicts to recorded rollouts, on the rubrics that they have verdicts for."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest

from ...judges.llm.judge import verdict_fingerprint
from ...schemas.calls import Case, Judge
from ...schemas.errors import BadInput
from ...schemas.settings import JudgingSettings
from ..log.base import Progress
from ..reports.results import Rejudged
from ..reports.runs import Row
from ..reports.scope import Scope
from ..reports.to_judge import rollouts_to_rejudge
from ..writer import RunWriter
from .asking import Asking
from .cases import CaseReader, judging_style
from .tally import Tally, notes_on_distrust
from .wordings import Wordings

logger = logging.getLogger("rubricdb")


class Rejudging:
    """Asks a judge about the scope's verdicts that it has not given itself."""

    def __init__(
        self, scope: Scope, judge: Judge, name: str, style: JudgingSettings | None, *, new_wordings: bool
    ) -> None:
        self._run = scope.name
        self._name = name
        self._asking = Asking(RunWriter(scope.database, scope.name), "rejudge", {name: judge})
        self._reader = CaseReader(scope, style or judging_style(scope, None))
        self._wordings = Wordings(scope)
        current = self._wordings.revised()
        fingerprint = verdict_fingerprint(judge, self._reader.style)
        rows = rollouts_to_rejudge(scope, name, fingerprint, current if new_wordings else {})
        if not rows:
            within = f" in steps {scope.steps[0]}-{scope.steps[1]}" if scope.steps else ""
            raise BadInput(
                f"Run {scope.name!r} has no verdicts{within} to judge again. rubricdb grade gives the first ones."
            )
        self._wanted = [row for row in rows if row["rubrics"]]
        self._skipped = sum(row["settled"] for row in rows)
        self._note_on_wordings = _note_on_old_wordings(self._wanted, current)
        self._notes_on_distrust = notes_on_distrust(scope, [name], self._wanted)
        self._without_criterion = 0

    def _cases(self, tally: Tally) -> Iterator[list[Case]]:
        needs_transcripts = self._asking.needs_transcripts
        for rollout, row in self._reader.rollouts(self._wanted):
            if needs_transcripts and not rollout.messages:
                tally.without_transcript += 1
                continue
            rubrics = [self._wordings.of(one["id"], one["version"]) for one in row["rubrics"]]
            if needs_transcripts:
                self._without_criterion += sum(not rubric.criterion for rubric in rubrics)
            # A judge answers by id, so two versions of one rubric cannot share a case.
            versions = (list(same) for _, same in groupby(rubrics, key=lambda rubric: rubric.id))
            cases = [self._reader.case(rollout, list(filter(None, one))) for one in zip_longest(*versions)]
            if needs_transcripts:
                yield from (job for case in cases for job in self._asking.by_request(case))
            else:
                yield cases

    def run(self, progress: Progress | None = None) -> Rejudged:
        if self._note_on_wordings:  # Now, while stopping still saves the calls.
            logger.warning("%s", self._note_on_wordings)
        tally = Tally(self._wanted, len(self._wanted), progress)
        self._asking.run(self._cases(tally), tally.take)
        notes = tally.notes()
        if self._without_criterion:
            notes.append(f"For {self._without_criterion:,} verdicts the rubric has no criterion, only its id.")
        if self._note_on_wordings:
            notes.append(self._note_on_wordings)
        if not self._wanted:
            notes.append(f"{self._name} has judged all of these already. To ask it afresh, give it another name.")
        counts = {"rollouts": tally.rollouts, "verdicts": tally.verdicts, "errors": tally.errors}
        return Rejudged(
            run=self._run, judge=self._name, **counts, skipped=self._skipped, notes=notes + self._notes_on_distrust
        )


def _note_on_old_wordings(wanted: Sequence[Row], current: dict[str, int]) -> str | None:
    asked = {(one["id"], one["version"]) for row in wanted for one in row["rubrics"]}
    old = sorted((id_, version) for id_, version in asked if version < current.get(id_, 1))
    if not old:
        return None
    id_, version = old[0]
    return (
        f"Rollouts are judged on the old wording of revised rubrics, such as version {version} of {id_}. For the new "
        f"wording, version {current[id_]}, pass --new-wordings, or new_wordings=True."
    )
