"""Counts what came of judging recorded rollouts, and picks what is recorded of it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ...judges.panel import Judged
from ...schemas.calls import Case
from ...schemas.facts import Verdict
from ...schemas.values import NO_JUDGE
from ..log.base import Progress
from ..reports.pool import trust_decisions
from ..reports.runs import Row
from ..reports.scope import Scope
from ..rules.counting import distrusted_judges
from .asking import final_verdicts


def notes_on_distrust(scope: Scope, judges: Iterable[str], rows: Iterable[Row]) -> list[str]:
    """A note for each of these judges that is distrusted on the step of any of these rollouts."""
    trust = trust_decisions(scope)
    distrusted = {name for step in {row["step"] for row in rows} for name in distrusted_judges(trust, step)}
    names = (name for name in judges if name in distrusted)
    return [f"{name} is distrusted on some of these steps, so its verdicts there count for nothing." for name in names]


def notes_on_errors(causes: Counter[str | None]) -> list[str]:
    """A note for each of the commonest causes of verdicts that are errors."""
    return [f"{count:,} verdicts are errors: {cause}" for cause, count in causes.most_common(3)]


class Tally:
    """The counts of `grade` or `rejudge`. `rows` are rollouts, whose `rubrics` have the `causes` of past errors."""

    def __init__(self, rows: Sequence[Row], total: int, progress: Progress | None) -> None:
        self._known_errors = {
            (row["id"], one["id"], cause) for row in rows for one in row["rubrics"] for cause in one["causes"] or ()
        }
        self._total = total
        self._progress = progress
        self._causes: Counter[str | None] = Counter()
        self._unanswered = {row["id"]: len(row["rubrics"]) for row in rows}
        self._asked: set[str] = set()
        self.finished = 0  # Rollouts with an answer on each of their rubrics.
        self.verdicts = 0
        self.declined = 0
        self.without_transcript = 0

    @property
    def rollouts(self) -> int:
        return len(self._asked)

    @property
    def errors(self) -> int:
        return self._causes.total()

    def take(self, cases: Sequence[Case], answers: list[Judged]) -> list[Judged]:
        """Counts the answers, and returns those to record. An error that is on record already is not among them."""
        for verdict in final_verdicts(answers):
            if verdict.judge == NO_JUDGE:
                self.declined += 1
            elif verdict.outcome == "error":
                self._causes[verdict.cause or "no cause was given"] += 1
            else:
                self.verdicts += 1
        for case in cases:
            self._asked.add(case.rollout.id)
            self._unanswered[case.rollout.id] -= len(case.rubrics)
            self.finished += self._unanswered[case.rollout.id] == 0
        if self._progress:
            self._progress(min(self.finished + self.without_transcript, self._total), self._total)
        return [answer for answer in answers if not isinstance(answer, Verdict) or self._is_news(answer)]

    def _is_news(self, verdict: Verdict) -> bool:
        is_repeated = (
            verdict.outcome == "error" and (verdict.rollout, verdict.rubric, verdict.cause) in self._known_errors
        )
        return verdict.judge != NO_JUDGE and not is_repeated

    def notes(self) -> list[str]:
        notes = notes_on_errors(self._causes)
        if self.without_transcript:
            notes.append(f"{self.without_transcript:,} rollouts have no transcript for a model to judge.")
        if self.declined:
            notes.append(f"The judge passed on {self.declined:,} verdicts, and nothing was recorded for those.")
        return notes
