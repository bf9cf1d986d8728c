"""`rubric try`: a new wording against people's labels, beside the current one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...judges.llm.judge import verdict_fingerprint
from ...judges.panel import Judged
from ...schemas.calls import Case, Judge
from ...schemas.errors import BadInput
from ...schemas.facts import Rubric
from ...schemas.settings import JudgingSettings
from ..edits.rubrics import reworded
from ..log.base import Progress
from ..reports.figures import cohens_kappa, counted
from ..reports.scope import Scope
from ..reports.to_judge import labelled_rollouts
from ..writer import RunWriter
from .asking import Asking, calls_alone, final_verdicts
from .cases import CaseReader, judging_style
from .results import ChangedVerdict, Tried, WordingFigures
from .tally import notes_on_errors
from .wordings import Wordings


class _Answer(NamedTuple):
    outcome: str
    reason: str | None


class Rewording:
    """Asks a judge about the labelled rollouts under both wordings. It records the model's calls, and no verdict."""

    def __init__(
        self, scope: Scope, id_: str, fields: Mapping[str, Any], judge: Judge, name: str, style: JudgingSettings | None
    ) -> None:
        self._name = name
        self._current = Wordings(scope).current(id_)
        self._candidate = reworded(self._current, fields).model_copy(update={"version": self._current.version + 1})
        self._reader = CaseReader(scope, judging_style(scope, style, cite=True))
        self._asking = Asking(RunWriter(scope.database, scope.name), "try", {name: judge}, checks_servers=True)
        self._rows = labelled_rollouts(scope, self._current, name, verdict_fingerprint(judge, self._reader.style))
        if not self._rows:
            raise BadInput(
                f"No person has passed or failed a rollout on {id_!r}, so there is nothing to try a wording against. "
                "Give labels with verdict set, or import a table of them."
            )
        self._labels: dict[str, str] = {}
        self._answers: dict[tuple[str, int], _Answer] = {}  # By rollout and version.

    def _cases(self) -> Iterator[list[Case]]:
        """A request for each wording, so that neither sways the other. A verdict on record is not asked for again."""
        for rollout, row in self._reader.rollouts(self._rows):
            if self._asking.needs_transcripts and not rollout.messages:
                continue
            self._labels[rollout.id] = row["label"]
            wordings = [self._candidate]
            if row["outcome"] is None:
                wordings.append(self._current)
            else:
                self._answers[rollout.id, self._current.version] = _Answer(row["outcome"], row["reason"])
            yield from ([self._reader.case(rollout, [wording])] for wording in wordings)

    def run(self, progress: Progress | None) -> Tried:
        def take(cases: Sequence[Case], answers: list[Judged]) -> list[Judged]:
            for one in final_verdicts(answers):
                self._answers[one.rollout, one.version or 1] = _Answer(one.outcome, one.reason or one.cause)
            if progress:
                progress(len(self._answers), 2 * len(self._rows))
            return calls_alone(answers)

        self._asking.run(self._cases(), take)
        if not self._labels:
            raise BadInput("None of the labelled rollouts has a transcript for a model to judge.")
        changed = list(self._changed())
        return Tried(
            rubric=self._current.id,
            version=self._current.version,
            judge=self._name,
            labels=len(self._labels),
            current=self._figures(self._current),
            candidate=self._figures(self._candidate),
            changed=changed,
            mended=sum(one["candidate"] == one["label"] for one in changed),
            broken=sum(one["current"] == one["label"] for one in changed),
            requests=self._asking.budget.spent.requests,
            notes=self._notes(),
        )

    def _changed(self) -> Iterator[ChangedVerdict]:
        for id_, label in self._labels.items():
            before = self._answers[id_, self._current.version]
            after = self._answers[id_, self._candidate.version]
            if before.outcome != after.outcome:
                yield ChangedVerdict(
                    rollout=id_, label=label, current=before.outcome, candidate=after.outcome, reason=after.reason
                )

    def _figures(self, wording: Rubric) -> WordingFigures:
        outcomes = {id_: self._answers[id_, wording.version].outcome for id_ in self._labels}
        cells = Counter((label, outcomes[id_]) for id_, label in self._labels.items())
        labels = Counter(self._labels.values())
        said = Counter(outcomes.values())
        agreed = cells["pass", "pass"] + cells["fail", "fail"]
        return WordingFigures(
            criterion=wording.criterion,
            agreed=agreed,
            agreement=agreed / labels.total(),
            sensitivity=cells["pass", "pass"] / labels["pass"] if labels["pass"] else None,
            specificity=cells["fail", "fail"] / labels["fail"] if labels["fail"] else None,
            kappa=cohens_kappa(*(cells[label, outcome] for label in ("pass", "fail") for outcome in ("pass", "fail"))),
            not_applicable=said["not_applicable"],
            errors=said["error"],
        )

    def _notes(self) -> list[str]:
        causes = Counter(answer.reason for answer in self._answers.values() if answer.outcome == "error")
        notes = notes_on_errors(causes)
        unread = len(self._rows) - len(self._labels)
        if unread:
            notes.append(f"{counted(unread, 'labelled rollout')} had no transcript for a model to judge.")
        if self._candidate.rule and self._candidate.rule == self._current.rule:
            notes.append("Both wordings have the same rule, which a model follows before the criterion.")
        return notes
