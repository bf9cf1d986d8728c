"""Whether a judge failed too often in a step for the step to go on, and what to ask it again."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ...schemas.settings import Settings
from ..projections.state import RunState
from ..rules.counting import Opinion
from ..rules.kinds import OpenStep
from ..rules.needs import WantedJudging
from ..rules.numbers import exact
from ..rules.values import RubricKey


class Outage(NamedTuple):
    judge: str
    failed: int
    asked: int
    limit: float

    def __str__(self) -> str:
        share = f"{self.failed} of {self.asked} ({self.failed / self.asked:.0%})"
        return f"the judge {self.judge!r} failed on {share}, above judges.{self.judge}.max_error_rate = {self.limit:g}"


def _failures(rows: Mapping[str, Mapping[RubricKey, tuple[Opinion, ...]]]) -> dict[str, Counter[bool]]:
    failures: dict[str, Counter[bool]] = defaultdict(Counter)
    for opinions in (opinions for row in rows.values() for opinions in row.values()):
        for judge in {opinion.judge for opinion in opinions}:
            failures[judge][all(opinion.outcome == "error" for opinion in opinions)] += 1
    return failures


def find_outage(state: RunState, step: OpenStep, settings: Settings) -> Outage | None:
    """An error that a later judge or a later try made good is none. Diagnoses count only in place of verdicts."""
    limits = {name: judge.error_limit for name, judge in settings.judges.items() if judge.error_limit < 1}
    if not limits:
        return None
    diagnoses: dict[str, Counter[bool]] = defaultdict(Counter)
    for diagnosed in state.diagnosed(step.number).values():
        diagnoses[diagnosed.judge][diagnosed.failed] += 1
    # Apart, or sound training verdicts would hide an outage that began after them.
    trained, probed = (_failures(state.opinions(step.number, split)) for split in ("train", "probe"))
    for judge, limit in limits.items():
        for failed in (trained[judge] or diagnoses[judge], probed[judge]):
            if failed[True] > exact(limit) * failed.total():
                return Outage(judge, failed[True], failed.total(), limit)
    return None


def failed_judging(state: RunState, step: OpenStep) -> list[WantedJudging]:
    opinions = {**state.opinions(step.number), **state.opinions(step.number, "probe")}
    diagnosed, wanted = state.diagnosed(step.number), []
    for rollout in (*state.attempts(step.number), *state.attempts(step.number, "probe")):
        row = opinions.get(rollout, {})
        rubrics = [key for key in step.wordings if key in row and all(one.outcome == "error" for one in row[key])]
        diagnose = rollout in diagnosed and diagnosed[rollout].failed
        if rubrics or diagnose:
            wanted.append(WantedJudging(rollout, rubrics, diagnose))
    return wanted
