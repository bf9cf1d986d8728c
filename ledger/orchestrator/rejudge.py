"""Adds a judge's verdicts to recorded rollouts, a few at a time, so that it can be stopped and taken up again."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, zip_longest

from ...judges.function import FunctionJudge
from ...judges.llm.judge import LlmJudge, verdict_fingerprint
from ...judges.panel import Judged, Panel
from ...schemas.calls import Case, Judge
from ...schemas.errors import BadInput, RunStopped
from ...schemas.facts import Rollout, Rubric, Task, Verdict
from ...schemas.secrets import named_secrets
from ...schemas.settings import JudgingSettings
from ...schemas.values import BUILT_IN_JUDGE, LONGEST_NAME, NO_JUDGE, VERIFIER_JUDGE, is_person
from ..log.base import Progress
from ..log.reading import stream_events
from ..projections.pool import PoolFold
from ..reports.lookups import rollouts_to_rejudge
from ..reports.pool import pool_of, positioned_events, trust_decisions
from ..reports.results import Rejudged
from ..reports.runs import Row
from ..reports.scope import Scope
from ..reports.settings import recorded_settings
from ..rules.counting import distrusted_judges
from ..writer import RunWriter, checked_name

logger = logging.getLogger("rubricdb")

_COMMIT_EVERY_S = 1.0
_CASES_AT_ONCE = 64
_ROLLOUTS_BEFORE_GIVING_UP = 200


class Rejudging:
    """Asks a judge about the rollouts and verdicts that meet `where`."""

    def __init__(
        self, scope: Scope, where: str, judge: Judge, name: str, style: JudgingSettings | None, *, new_wordings: bool
    ) -> None:
        self._name = checked_name(name, "judge", LONGEST_NAME)
        if is_person(name) or name in (BUILT_IN_JUDGE, VERIFIER_JUDGE, NO_JUDGE):
            raise BadInput(f"The name {name!r} is kept for people, or for rubricdb's own checks. Choose another.")
        self._scope = scope
        self._judge = judge
        self._writer = RunWriter(scope.database, scope.name)
        recorded = recorded_settings(scope.database, scope.name)
        self._style = style or (recorded.judging if recorded else JudgingSettings())
        self._tasks = {task.id: task for _, task in positioned_events(scope, [Task])}
        pool = pool_of(scope)
        self._wordings = pool.wordings
        self._trust = trust_decisions(scope)
        current = _revised_versions(pool, is_driven=scope.run["driven"])
        versions = current if new_wordings else {}
        rows = rollouts_to_rejudge(scope, where, name, verdict_fingerprint(judge, self._style), versions)
        if not rows:
            within = f" in steps {scope.steps[0]}-{scope.steps[1]}" if scope.steps else ""
            raise BadInput(f"Run {scope.name!r} has no verdicts{within} to judge again.")
        self._wanted = [row for row in rows if row["rubrics"]]
        self._note_on_wordings = _note_on_old_wordings(self._wanted, current)
        self._counts = Counter(skipped=sum(row["settled"] for row in rows))
        self._causes: Counter[str] = Counter()
        self._unwritten: list[Judged] = []

    def _cases(self) -> Iterator[tuple[list[Case], Row]]:
        """For each rollout, the cases to put to the judge, and its row."""
        log = self._scope.database.log
        needs_transcript = isinstance(self._judge, LlmJudge)
        for commit, members in groupby(self._wanted, key=lambda row: row["commit"]):
            rows = {row["id"]: row for row in members}
            for rollout in stream_events(log, Rollout, [commit], "id", list(rows)):
                if rollout.run != self._scope.name:
                    continue
                if needs_transcript and not rollout.messages:
                    self._counts["without_transcript"] += 1
                    continue
                task = self._tasks.get(rollout.task) or Task(id=rollout.task)
                keys = [(one["id"], one["version"]) for one in rows[rollout.id]["rubrics"]]
                rubrics = [self._wordings.get(key) or Rubric(id=key[0], version=key[1]) for key in keys]
                if needs_transcript:
                    self._counts["without_criterion"] += sum(not rubric.criterion for rubric in rubrics)
                # A judge answers by id, so two versions of one rubric cannot share a case.
                versions = (list(same) for _, same in groupby(rubrics, key=lambda rubric: rubric.id))
                cases = [
                    Case(task, rollout, list(filter(None, one)), style=self._style) for one in zip_longest(*versions)
                ]
                yield cases, rows[rollout.id]

    def _take(self, answers: Sequence[Judged], rows: Sequence[Row]) -> None:
        """Counts the answers, and keeps them for the next commit. An error that is on record already is not kept."""
        known = {
            (row["id"], one["id"], cause) for row in rows for one in row["rubrics"] for cause in one["causes"] or ()
        }
        for answer in answers:
            if not isinstance(answer, Verdict):
                self._unwritten.append(answer)
            elif answer.judge == NO_JUDGE:
                self._counts["declined"] += 1
            elif answer.outcome != "error":
                self._counts["verdicts"] += 1
                self._unwritten.append(answer)
            else:
                self._counts["errors"] += 1
                self._causes[answer.cause or "no cause was given"] += 1
                if (answer.rollout, answer.rubric, answer.cause) not in known:
                    self._unwritten.append(answer)
        self._counts["rollouts"] += len(rows)

    def _commit(self) -> None:
        events = self._unwritten
        self._unwritten = []
        if events:
            self._writer.append(events, "rejudge")

    def _stop_if_down(self) -> None:
        counts = self._counts
        if not isinstance(self._judge, LlmJudge) or not _ROLLOUTS_BEFORE_GIVING_UP <= counts["rollouts"] < len(
            self._wanted
        ):
            return
        asked = counts["errors"] + counts["verdicts"]
        if counts["errors"] > self._judge.settings.error_limit * asked:
            raise RunStopped(
                f"Stopped after {counts['rollouts']:,} rollouts: the judge {self._name!r} failed on "
                f"{counts['errors']:,} of {asked:,} verdicts, above its max_error_rate. The commonest cause: "
                f"{self._causes.most_common(1)[0][0]}. What it gave is kept, and running this again goes on from here."
            )

    def run(self, progress: Progress | None = None) -> Rejudged:
        if self._note_on_wordings:  # Now, while stopping still saves the calls.
            logger.warning("%s", self._note_on_wordings)
        judge = self._judge
        size = 1 if isinstance(judge, FunctionJudge) else _CASES_AT_ONCE
        secrets = []
        if isinstance(judge, LlmJudge):
            size = 4 * judge.settings.concurrency
            secrets = named_secrets(judge.settings.model_dump(), os.environ)
        panel = Panel({self._name: judge}, secrets)
        cases = self._cases()
        committed_at = time.monotonic()
        try:
            while chunk := list(islice(cases, size)):
                self._take(panel.judge([case for own, _ in chunk for case in own]), [row for _, row in chunk])
                if time.monotonic() - committed_at >= _COMMIT_EVERY_S:
                    self._commit()
                    committed_at = time.monotonic()
                if progress:
                    progress(self._counts["rollouts"] + self._counts["without_transcript"], len(self._wanted))
                self._stop_if_down()
        finally:
            self._commit()
        counts = {name: self._counts[name] for name in ("rollouts", "verdicts", "errors", "skipped")}
        return Rejudged(run=self._scope.name, judge=self._name, **counts, notes=self._notes())

    def _notes(self) -> list[str]:
        counts = self._counts
        name = self._name
        notes = [f"{count:,} verdicts are errors: {cause}" for cause, count in self._causes.most_common(3)]
        if counts["without_transcript"]:
            notes.append(f"{counts['without_transcript']:,} rollouts have no transcript for a model to judge.")
        if counts["without_criterion"]:
            notes.append(f"For {counts['without_criterion']:,} verdicts the rubric has no criterion, only its id.")
        if counts["declined"]:
            notes.append(f"The judge passed on {counts['declined']:,} verdicts, and nothing was recorded for those.")
        if self._note_on_wordings:
            notes.append(self._note_on_wordings)
        if not self._wanted:
            notes.append(f"{name} has judged all of these already. To ask it afresh, give it another name.")
        if any(name in distrusted_judges(self._trust, step) for step in {row["step"] for row in self._wanted}):
            notes.append(f"{name} is distrusted on some of these steps, so its verdicts there count for nothing.")
        return notes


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


def _revised_versions(pool: PoolFold, *, is_driven: bool) -> dict[str, int]:
    """The current version of each revised rubric. In a driven run that is the pool's, whatever others have recorded."""
    versions = dict(sorted(pool.wordings.keys()))
    if is_driven:
        versions |= dict(rubric.key for rubric in pool.rubrics.values())
    return {id_: version for id_, version in versions.items() if version > 1}
