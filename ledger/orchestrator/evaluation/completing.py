"""Plays and judges whatever an evaluation still lacks. What is recorded and sound is never made again."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ....schemas.event import Event
from ....schemas.facts import Rollout, Verdict
from ....schemas.values import BUILT_IN_JUDGE, WITHDRAWN, Split, is_person
from ...log.base import Log
from ...log.reading import read_events
from ...projections.state import RunState
from ...reports.evaluations import RETRY_MARK, EvaluationRecords
from ...rules.needs import WantedJudging, WantedRollout
from ...rules.step import rubrics_of_task
from ...rules.values import Pool, RubricKey
from ..model_calls import ModelCalls
from ..plan import Plan


class Trial(NamedTuple):
    """The rollouts that an evaluation consists of, and the rubrics that they are judged on."""

    split: Split
    wanted: list[WantedRollout]
    rubrics: list[RubricKey]

    @property
    def ids(self) -> list[str]:
        return [one.id for one in self.wanted]


def missing_verdicts(
    pool: Pool, rubrics: Sequence[RubricKey], tasks: Mapping[str, str], settled: Container[tuple[str, str, int]] = ()
) -> list[WantedJudging]:
    """What to ask about each rollout: those of the rubrics that apply to its task, less the `settled` verdicts."""
    wanted = []
    for rollout, task in tasks.items():
        missing = [key for key in rubrics_of_task(pool, rubrics, task) if (rollout, *key) not in settled]
        if missing:
            wanted.append(WantedJudging(rollout, missing, diagnose=False))
    return wanted


@dataclass
class TrialRunner:
    """Completes the trials of one step, through `commit`."""

    plan: Plan
    state: RunState
    step: int
    log: Log
    records: EvaluationRecords
    commit: Callable[[Sequence[Event]], None]
    on_phase: Callable[[str], None]

    def complete(self, trial: Trial) -> list[str]:
        """Returns the problems that remain: why rollouts broke, and why judges failed."""
        return [*self._play(trial), *self._judge(trial)]

    def _play(self, trial: Trial) -> list[str]:
        """Plays the rollouts that are missing or broke, and returns their errors.

        A rollout cannot change, so one that broke is played again under a new id, with the same seed.
        """
        tried = self.records.latest_tries(trial.ids)
        wanted = []
        for one in trial.wanted:
            if one.id not in tried:
                wanted.append(one)
            elif tried[one.id]["error"]:
                wanted.append(one._replace(id=f"{one.id}{RETRY_MARK}{tried[one.id]['tries'] + 1}"))
        if not wanted:
            return []
        calls = ModelCalls(self.plan, self.state)
        rollouts, outage = calls.roll_out_until_an_outage(wanted, self.step, trial.split, self.plan.settings)
        errors = [rollout.error for rollout in rollouts if rollout.error]
        if len(errors) < len(rollouts):  # An outage that goes on is not recorded again and again.
            self.commit(rollouts)
        if outage:
            raise outage
        return errors

    def _judge(self, trial: Trial) -> list[str]:
        """Asks for the verdicts that are missing or failed, and returns the causes of new failures."""
        sound = {row["id"]: row for row in self.records.latest_tries(trial.ids).values() if not row["error"]}
        own_judges = {*self.plan.judges, BUILT_IN_JUDGE}
        settled = {
            (row["rollout"], row["rubric"], row["version"])
            for row in self.records.verdicts(list(sound))
            if row["outcome"] != "error"
            and row["cause"] != WITHDRAWN
            and (row["judge"] in own_judges or is_person(row["judge"]))
        }
        tasks = {id_: row["task"] for id_, row in sound.items()}
        wanted = missing_verdicts(self.state.pool, trial.rubrics, tasks, settled)
        if not wanted:
            return []
        self.on_phase("judging")
        found = read_events(self.log, Rollout, (row["commit"] for row in sound.values()), "id", list(sound))
        rollouts = {rollout.id: rollout for rollout in found if rollout.run == self.plan.run}
        answers = ModelCalls(self.plan, self.state).judge(wanted, rollouts, self.plan.settings)
        self.commit(answers)
        return [answer.cause for answer in answers if isinstance(answer, Verdict) and answer.cause]
