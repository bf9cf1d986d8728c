"""Judge outages in an open step, and the verdicts that its own judges still owe."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ...schemas.settings import Settings
from ...schemas.values import BUILT_IN_JUDGE, NO_JUDGE, is_person
from ..projections.state import RunState
from ..rules.counting import Opinion, standing_opinions
from ..rules.kinds import OpenStep
from ..rules.needs import Judging, WantedJudging
from ..rules.numbers import exact
from ..rules.values import RubricKey


class Outage(NamedTuple):
    """A judge that failed too often in a step for the step to go on."""

    judge: str
    failed: int
    asked: int
    limit: float

    def __str__(self) -> str:
        share = f"{self.failed} of {self.asked} ({self.failed / self.asked:.0%})"
        return f"the judge {self.judge!r} failed on {share}, above judges.{self.judge}.max_error_rate = {self.limit:g}"


def _own_judges(state: RunState, step: OpenStep) -> set[str]:
    return {*state.settings.judges, *step.settings.judges, BUILT_IN_JUDGE, NO_JUDGE}


def _has_failed(opinions: tuple[Opinion, ...], own_judges: set[str]) -> bool:
    """Whether neither the run's judges nor a person gave a sound verdict. An outside judge's makes no error good."""
    sound = (one for one in standing_opinions(opinions) if one.outcome != "error")
    return not any(one.judge in own_judges or is_person(one.judge) for one in sound)


def _failures(
    rows: Mapping[str, Mapping[RubricKey, tuple[Opinion, ...]]], own_judges: set[str]
) -> dict[str, Counter[bool]]:
    """For each judge, how many of the verdicts that it was asked for stayed errors (True), and how many did not."""
    failures: dict[str, Counter[bool]] = defaultdict(Counter)
    for opinions in (opinions for row in rows.values() for opinions in row.values()):
        for judge in {opinion.judge for opinion in opinions}:
            failures[judge][_has_failed(opinions, own_judges)] += 1
    return failures


def find_outage(state: RunState, step: OpenStep, settings: Settings) -> Outage | None:
    """The first judge above its error limit. An error that was made good is none; diagnoses stand in for verdicts."""
    limits = {name: judge.error_limit for name, judge in settings.judges.items() if judge.error_limit < 1}
    if not limits:
        return None
    diagnoses: dict[str, Counter[bool]] = defaultdict(Counter)
    for diagnosed in state.diagnosed(step.number).values():
        diagnoses[diagnosed.judge][diagnosed.failed] += 1
    # Apart, or sound training verdicts would hide an outage that began after them.
    own_judges = _own_judges(state, step)
    trained, probed = (_failures(state.opinions(step.number, split), own_judges) for split in ("train", "probe"))
    for judge, limit in limits.items():
        for failed in (trained[judge] or diagnoses[judge], probed[judge]):
            if failed[True] > exact(limit) * failed.total():
                return Outage(judge, failed[True], failed.total(), limit)
    return None


def judged_only_by_others(state: RunState, step: OpenStep) -> Judging | None:
    """The step's rollouts that have a verdict from outside, and none yet from the run's own judges.

    The rules take any verdict for an answer, and replay needs that to stay so. The driver asks for these first.
    """
    own = _own_judges(state, step)
    if state.judges_seen <= own:
        return None
    wanted = []
    for split in ("probe",) if step.is_decided else ("train", "probe"):
        attempts = state.attempts(step.number, split)
        for rollout, row in state.opinions(step.number, split).items():
            attempt = attempts.get(rollout)
            if attempt is None or attempt.error is not None:
                continue
            of_others = (key for key, opinions in row.items() if own.isdisjoint(one.judge for one in opinions))
            rubrics = [
                key for key in of_others if key in step.wordings and step.wordings[key].task in (None, attempt.task)
            ]
            if rubrics:
                wanted.append(WantedJudging(rollout, rubrics, diagnose=False))
    return Judging(wanted) if wanted else None


def failed_judging(state: RunState, step: OpenStep) -> list[WantedJudging]:
    """All that the step's judges failed on, to be asked again."""
    opinions = {**state.opinions(step.number), **state.opinions(step.number, "probe")}
    diagnosed = state.diagnosed(step.number)
    own_judges = _own_judges(state, step)
    wanted = []
    for rollout in (*state.attempts(step.number), *state.attempts(step.number, "probe")):
        row = opinions.get(rollout, {})
        rubrics = [key for key in step.wordings if key in row and _has_failed(row[key], own_judges)]
        diagnose = rollout in diagnosed and diagnosed[rollout].failed
        if rubrics or diagnose:
            wanted.append(WantedJudging(rollout, rubrics, diagnose))
    return wanted
