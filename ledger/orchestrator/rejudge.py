"""Adds a judge's verdicts to recorded rollouts, a few at a time, so that it can be stopped and taken up again."""

import os
import time
import uuid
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
from ...schemas.values import BUILT_IN_JUDGE, NO_JUDGE, is_person
from ..log.base import Progress
from ..log.blocks import to_tables
from ..log.keys import run_key
from ..projections.stream import stream_events
from ..projections.views import live
from ..reports.pool import positioned_events, rubric_wordings, trust_decisions
from ..reports.runs import Row
from ..reports.scope import Scope
from ..reports.settings import recorded_settings
from ..rules.counting import distrusted_judges

_COMMIT_EVERY_S = 1.0
_CASES_AT_ONCE = 64
_ROLLOUTS_BEFORE_GIVING_UP = 200


def _require_name(name: str) -> None:
    if not isinstance(name, str) or not name.strip() or len(name) > 1000 or not name.isprintable():
        raise BadInput(f"A judge's name is 1 to 1,000 printable characters, and {name!r:.80} is not.")
    if is_person(name) or name in (BUILT_IN_JUDGE, NO_JUDGE):
        raise BadInput(f"The name {name!r} is kept for people, or for rubricdb's own checks. Choose another.")


class Rejudging:
    def __init__(self, scope: Scope, where: str, judge: Judge, name: str, style: JudgingSettings | None) -> None:
        """`where` narrows the rollouts and their verdicts."""
        _require_name(name)
        self._scope, self._judge, self._name = scope, judge, name
        recorded = recorded_settings(scope.database, scope.name)
        self._style = style or (recorded.judging if recorded else JudgingSettings())
        self._tasks = {task.id: task for _, task in positioned_events(scope, [Task])}
        self._wordings = rubric_wordings(scope)
        self._trust = trust_decisions(scope)
        rows = self._rollouts(where)
        if not rows:
            within = f" in steps {scope.steps[0]}-{scope.steps[1]}" if scope.steps else ""
            raise BadInput(f"Run {scope.name!r} has no verdicts{within} to judge again.")
        self._wanted = [row for row in rows if row["rubrics"]]
        self._counts = Counter(skipped=sum(row["settled"] for row in rows))
        self._causes: Counter[str] = Counter()
        self._unwritten: list[Judged] = []

    def _rollouts(self, where: str) -> list[Row]:
        """Those that were never tried come first, so that a few which always fail cannot hold up the rest."""
        own = "judge = $name AND fingerprint IS NOT DISTINCT FROM $fingerprint"
        return self._scope.rows(
            f"""WITH asked AS (
                SELECT rollout AS id, rubric, version,
                    coalesce(bool_or({own} AND outcome != 'error'), false) AS settled,
                    list(cause) FILTER ({own} AND outcome = 'error') AS causes
                FROM {live("verdicts", where)} GROUP BY ALL HAVING NOT bool_or(judge = '{BUILT_IN_JUDGE}')
            )
            SELECT id, any_value(commit) AS commit, any_value(step) AS step, count_if(settled)::BIGINT AS settled,
                list(struct_pack(id := rubric, version, causes) ORDER BY rubric, version)
                    FILTER (NOT settled) AS rubrics,
                bool_and(settled OR causes IS NOT NULL) AS tried
            FROM asked JOIN {live("rollouts", where)} USING (id)
            GROUP BY id ORDER BY tried, any_value(commit), any_value(row)""",
            name=self._name,
            fingerprint=verdict_fingerprint(self._judge, self._style),
        )

    def _cases(self) -> Iterator[tuple[list[Case], Row]]:
        log, needs_transcript = self._scope.database.log, isinstance(self._judge, LlmJudge)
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
                self._counts["without_criterion"] += sum(not rubric.criterion for rubric in rubrics) * needs_transcript
                # A judge answers by id, so two versions of one rubric cannot share a case.
                versions = (list(same) for _, same in groupby(rubrics, key=lambda rubric: rubric.id))
                cases = [
                    Case(task, rollout, list(filter(None, one)), style=self._style) for one in zip_longest(*versions)
                ]
                yield cases, rows[rollout.id]

    def _take(self, answers: Sequence[Judged], rows: Sequence[Row]) -> None:
        """An error that is on record already is not recorded again."""
        known = {
            (row["id"], one["id"], cause) for row in rows for one in row["rubrics"] for cause in one["causes"] or ()
        }
        for answer in answers:
            if not isinstance(answer, Verdict):
                self._unwritten.append(answer)
            elif answer.judge == NO_JUDGE:
                self._counts["declined"] += 1
            else:
                is_error = answer.outcome == "error"
                self._counts["errors" if is_error else "verdicts"] += 1
                self._causes.update([answer.cause or "no cause was given"] * is_error)
                if not is_error or (answer.rollout, answer.rubric, answer.cause) not in known:
                    self._unwritten.append(answer)
        self._counts["rollouts"] += len(rows)

    def _commit(self) -> None:
        events, self._unwritten = self._unwritten, []
        if events:
            with self._scope.database.exclusive():
                self._scope.database.log.append(
                    to_tables(events), run_key(self._scope.name, "rejudge", uuid.uuid4().hex)
                )

    def _stop_if_down(self) -> None:
        counts, judge = self._counts, self._judge
        if not isinstance(judge, LlmJudge) or not _ROLLOUTS_BEFORE_GIVING_UP <= counts["rollouts"] < len(self._wanted):
            return
        if counts["errors"] > judge.settings.error_limit * (asked := counts["errors"] + counts["verdicts"]):
            raise RunStopped(
                f"Stopped after {counts['rollouts']:,} rollouts: the judge {self._name!r} failed on "
                f"{counts['errors']:,} of {asked:,} verdicts, above its max_error_rate. The commonest cause: "
                f"{self._causes.most_common(1)[0][0]}. What it gave is kept, and running this again goes on from here."
            )

    def run(self, progress: Progress | None = None) -> Row:
        judge, cases, committed_at = self._judge, self._cases(), time.monotonic()
        is_llm = isinstance(judge, LlmJudge)
        size = 4 * judge.settings.concurrency if is_llm else 1 if isinstance(judge, FunctionJudge) else _CASES_AT_ONCE
        panel = Panel({self._name: judge}, named_secrets(judge.settings.model_dump(), os.environ) if is_llm else [])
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
        return {"run": self._scope.name, "judge": self._name, **counts, "notes": self._notes()}

    def _notes(self) -> list[str]:
        counts, name = self._counts, self._name
        notes = [f"{count:,} verdicts are errors: {cause}" for cause, count in self._causes.most_common(3)]
        if counts["without_transcript"]:
            notes.append(f"{counts['without_transcript']:,} rollouts have no transcript for a model to judge.")
        if counts["without_criterion"]:
            notes.append(f"For {counts['without_criterion']:,} verdicts the rubric has no criterion, only its id.")
        if counts["declined"]:
            notes.append(f"The judge passed on {counts['declined']:,} verdicts, and nothing was recorded for those.")
        if not self._wanted:
            notes.append(f"{name} has judged all of these already. To ask it afresh, give it another name.")
        if any(name in distrusted_judges(self._trust, step) for step in {row["step"] for row in self._wanted}):
            notes.append(f"{name} is distrusted on some of these steps, so its verdicts there count for nothing.")
        return notes
