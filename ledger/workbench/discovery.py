"""`discover`: ARISE's diagnosis and proposal on a sample of recorded rollouts, and a trial of what is proposed."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random

from ...judges.llm.judge import LlmJudge
from ...judges.llm.reflector import LlmReflector
from ...judges.llm.transcript import task_summary
from ...judges.panel import Judged, placed_call
from ...plugins.worker import settled
from ...schemas.calls import Case, Finding, Judge, PairRequest, Reflector, Summary
from ...schemas.errors import BadInput, CallFailed, RunStopped
from ...schemas.facts import Diagnosis, Rollout
from ...schemas.pair import ProposedPair
from ...schemas.secrets import masked
from ...schemas.settings import JudgingSettings
from ...schemas.validation import validated
from ..log.base import Progress
from ..reports.figures import counted
from ..reports.filters import RolloutFilter
from ..reports.runs import Row
from ..reports.scope import Scope
from ..reports.to_judge import rollouts_to_sample
from ..rules.pairs import plain, unused_id
from ..writer import RunWriter
from .asking import Asking, calls_alone, final_verdicts
from .candidates import Trial, ranked
from .cases import CaseReader, judging_style
from .results import Candidate
from .tally import notes_on_errors
from .wordings import Wordings

logger = logging.getLogger("rubricdb")

_DIAGNOSES_TO_A_REQUEST = 16
_PAIRS_TO_A_REQUEST = 5


def _contrasted(rows: Sequence[Row]) -> Iterator[tuple[Row, Row]]:
    """For each task whose rewards differ, its worst rollout and its best."""
    by_task: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row["reward"] is not None:
            by_task[row["task"]].append(row)
    for own in by_task.values():
        worst = min(own, key=lambda row: row["reward"])
        best = max(own, key=lambda row: row["reward"])
        if worst["reward"] < best["reward"]:
            yield worst, best


def _samples(rows: Sequence[Row], limit: int) -> tuple[list[Row], list[Row], dict[str, str]]:
    """Splits shuffled rows into those to diagnose and those for the trial. It names each worst rollout's best, too.

    The trial's are drawn first, since its figures need a plain random sample.
    """
    size = min(limit, len(rows) // 2)
    others = rows[size:]
    pairs = list(_contrasted(others))[: limit // 2]
    diagnosed = {row["id"]: row for pair in pairs for row in pair}
    diagnosed |= {row["id"]: row for row in others if row["id"] not in diagnosed}
    return list(diagnosed.values())[:limit], list(rows[:size]), {worst["id"]: best["id"] for worst, best in pairs}


def _reflector_among(judges: Mapping[str, Judge]) -> Reflector:
    model = next((judge for judge in judges.values() if isinstance(judge, LlmJudge)), None)
    if model is None:
        raise BadInput(
            "A judge in code cannot write rubrics. Give a judge behind a URL, or a reflector's catalogue to pick from."
        )
    return LlmReflector(model)


class Discovery:
    """Proposes rubrics for a run. It records the models' calls, and no verdict, rubric or decision."""

    def __init__(
        self,
        scope: Scope,
        judges: Mapping[str, Judge],
        reflector: Reflector | None,
        wanted: RolloutFilter,
        style: JudgingSettings | None,
        *,
        limit: int,
        seed: int,
    ) -> None:
        if type(limit) is not int or limit < 1:
            raise BadInput(f"The limit is a number of rollouts from 1 up, and not {limit!r:.60}.")
        self._reflector = reflector or _reflector_among(judges)
        self._writer = RunWriter(scope.database, scope.name)
        self._asking = Asking(self._writer, "discover", judges, checks_servers=True)
        self._reader = CaseReader(scope, judging_style(scope, style))
        wordings = Wordings(scope)
        self._pool = [rubric for rubric in wordings.active() if rubric.criterion and rubric.task is None]
        self._recorded = wordings.all()
        rows = rollouts_to_sample(scope, wanted)
        if len(rows) < 2:
            raise BadInput(
                f"Of run {scope.name!r}, {counted(len(rows), 'rollout')} with a transcript can be read. "
                "It takes two at least: one to propose rubrics from, and another to try them on."
            )
        Random(seed).shuffle(rows)
        self._to_diagnose, self._to_try, self._better = _samples(rows, limit)
        self._done = 0
        self._progress: Progress | None = None

    def run(self, progress: Progress | None) -> list[Candidate]:
        self._progress = progress
        if not self._better:
            logger.warning("No task has rollouts with different rewards, so each is diagnosed by itself.")
        rollouts = {rollout.id: rollout for rollout, _ in self._reader.rollouts(self._to_diagnose)}
        diagnoses = self._diagnose([rollouts[row["id"]] for row in self._to_diagnose])
        trials = [Trial(pair) for pair in self._propose(diagnoses, rollouts)]
        if not trials:
            logger.warning("Nothing new was proposed from %s.", counted(len(diagnoses), "diagnosed rollout"))
            return []
        self._try(trials)
        return ranked(trials, {row["id"]: row["reward"] for row in self._to_try if row["reward"] is not None})

    def _count(self, cases: Sequence[Case]) -> None:
        self._done += len(cases)
        if self._progress:
            self._progress(self._done, len(self._to_diagnose) + len(self._to_try))

    def _diagnose(self, rollouts: Sequence[Rollout]) -> dict[str, list[Finding]]:
        """The findings on each rollout, in the order given, which keeps a task's worst beside its best."""
        by_id = {rollout.id: rollout for rollout in rollouts}
        diagnoses: dict[str, Diagnosis] = {}

        def case(rollout: Rollout) -> Case:
            better = by_id.get(self._better.get(rollout.id, ""))
            bare = self._reader.case(rollout, [])
            return replace(bare, diagnose=True, candidates=self._reflector.candidates, pool=self._pool, better=better)

        def take(cases: Sequence[Case], answers: list[Judged]) -> list[Judged]:
            diagnoses.update({one.rollout: one for one in answers if isinstance(one, Diagnosis)})
            self._count(cases)
            return calls_alone(answers)

        self._asking.run(([case(rollout)] for rollout in rollouts), take)
        causes: Counter[str | None] = Counter(one.error for one in diagnoses.values() if one.error and not one.items)
        _report_failures(causes, len(diagnoses), "diagnoses")
        read = (diagnoses[id_] for id_ in by_id if diagnoses[id_].items or not diagnoses[id_].error)
        return {one.rollout: [Finding(**item) for item in one.items] for one in read}

    def _propose(self, diagnoses: Mapping[str, list[Finding]], rollouts: Mapping[str, Rollout]) -> list[ProposedPair]:
        """Asks for pairs, a few diagnoses at a time. Each request shows those so far, so that fewer are repeated."""
        pairs: dict[str, ProposedPair] = {}  # By their plain criterion.
        known = {plain(rubric.criterion) for rubric in self._pool}
        ids = list(diagnoses)
        shares = [ids[start : start + _DIAGNOSES_TO_A_REQUEST] for start in range(0, len(ids), _DIAGNOSES_TO_A_REQUEST)]
        shares = [share for share in shares if any(diagnoses[id_] for id_ in share)]
        causes: Counter[str | None] = Counter()
        for share in shares:
            pool = [*self._pool, *(pair.as_rubric() for pair in pairs.values())]
            summaries = {id_: self._summary(rollouts[id_]) for id_ in share}
            request = PairRequest({id_: diagnoses[id_] for id_ in share}, pool, _PAIRS_TO_A_REQUEST, summaries)
            try:
                proposed = self._ask_for_pairs(request)
            except CallFailed as error:
                causes[masked(str(error), self._asking.secrets)] += 1
                continue
            for pair in proposed:
                if plain(pair.criterion) not in {*known, *pairs}:
                    others = (one for one in (*self._recorded, *pairs.values()) if one.criterion != pair.criterion)
                    id_ = unused_id(pair.id, {one.id for one in others})
                    evidence = [one for one in pair.evidence if one in share]
                    pairs[plain(pair.criterion)] = pair.model_copy(update={"id": id_, "evidence": evidence})
        _report_failures(causes, len(shares), "requests for rubrics")
        return list(pairs.values())

    def _ask_for_pairs(self, request: PairRequest) -> list[ProposedPair]:
        secrets = self._asking.secrets
        try:
            items = settled(self._reflector.propose(request))
        finally:
            calls = [placed_call(call, {}, secrets) for call in request.notes.calls]
            self._writer.append(self._writer.stamp(calls), "discover")
        return [validated(ProposedPair, masked(item, secrets), "A proposed rubric") for item in items]

    def _summary(self, rollout: Rollout) -> Summary:
        return task_summary(self._reader.task(rollout.task), rollout.skills)

    def _try(self, trials: Sequence[Trial]) -> None:
        by_id = {trial.pair.full_id: trial for trial in trials}
        rubrics = [trial.pair.as_rubric() for trial in trials]
        # A judge that saw the reward would make its verdicts go with it.
        style = self._reader.style.model_copy(update={"show_reward": False})
        causes: Counter[str | None] = Counter()

        def take(cases: Sequence[Case], answers: list[Judged]) -> list[Judged]:
            for verdict in final_verdicts(answers):
                by_id[verdict.rubric].outcomes[verdict.rollout] = verdict.outcome
                if verdict.outcome == "error":
                    causes[verdict.cause] += 1
            self._count(cases)
            return calls_alone(answers)

        cases = (self._reader.case(rollout, rubrics) for rollout, _ in self._reader.rollouts(self._to_try))
        self._asking.run(([replace(case, style=style)] for case in cases), take)
        for note in notes_on_errors(causes):
            logger.warning("In the trial, %s", note)


def _report_failures(causes: Counter[str | None], asked: int, what: str) -> None:
    """Warns of those that failed, and stops if all did: finding nothing would look like a run with no faults."""
    if not causes:
        return
    message = f"{causes.total():,} of {asked:,} {what} failed. The commonest cause: {causes.most_common(1)[0][0]}"
    if causes.total() == asked:
        raise RunStopped(message)
    logger.warning("%s", message)
