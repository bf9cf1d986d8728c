"""Rubrics that have stopped applying, and the collapse that can follow a retirement.

Once a rubric has retired, nothing rewards its behaviour. If other rubrics apply only where that behaviour is shown, a
policy that drops it escapes them too. No verdict fails, so no pass rate falls, and nothing pushes back.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...projections.views import SUMS, live
from ...reports.figures import listed, percent, span
from ...reports.scope import Scope
from ..calibration import rubrics_of_one_task
from ..results import AuditWarning
from .arrays import MIN_G, Floats, Indices, log_likelihood

_MIN_STEPS = 2  # On each side of a fall. One step may merely have had other tasks.
_MOST_LEFT = 0.25  # Of a share, after its fall.
_FEWEST_GROUPS = 14  # No fall among fewer reaches `MIN_G`.
_MIN_DEPENDENCE = 0.5  # How much more often a rubric applies where the retired one passed than where it failed.
_MOST_BY_CHANCE = 0.05
_RUBRICS_NAMED = 4


class Fall(NamedTuple):
    """A share that was `before` from `first_step` on, and has been `after` from `step` to `last_step`."""

    first_step: int
    step: int
    last_step: int
    before: float
    after: float


class Stopped(NamedTuple):
    """A rubric, and the fall in the share of its verdicts that are a pass or a fail."""

    rubric: str
    version: int
    fall: Fall


def lasting_fall(steps: Indices, shares: Floats, groups: Floats) -> Fall | None:
    """The surest fall of a share to a quarter or less that lasts to the last step, by a likelihood-ratio test.

    A group is one trial, since the rollouts of a task are not independent. The stretch before the fall is tried at
    doubling lengths, since the share may have had to rise first.
    """
    hits = np.append(0, np.cumsum(shares * groups))
    trials = np.append(0, np.cumsum(groups))
    cuts = np.arange(_MIN_STEPS, len(steps) - _MIN_STEPS + 1)
    if not len(cuts):
        return None
    lengths = _MIN_STEPS * 2 ** np.arange(len(steps).bit_length())
    starts = np.maximum(cuts - lengths[:, None], 0)
    earlier = hits[cuts] - hits[starts], trials[cuts] - trials[starts]
    later = hits[-1] - hits[cuts], trials[-1] - trials[cuts]
    together = hits[-1] - hits[starts], trials[-1] - trials[starts]
    statistic = 2 * (log_likelihood(*earlier) + log_likelihood(*later) - log_likelihood(*together))
    before = earlier[0] / earlier[1]
    after = later[0] / later[1]
    statistic[after > _MOST_LEFT * before] = 0
    length, cut = np.unravel_index(statistic.argmax(), statistic.shape)
    if statistic[length, cut] < MIN_G:
        return None
    first_step, step, last_step = map(int, steps[[starts[length, cut], cuts[cut], -1]])
    return Fall(first_step, step, last_step, round(float(before[length, cut]), 9), round(float(after[cut]), 9))


def stopped_rubrics(scope: Scope) -> list[Stopped]:
    """The rubrics whose newest version used to apply, and by its last verdicts hardly does."""
    tallies = scope.tallies(scope.in_split)
    rows = scope.rows(f"""
        WITH counts AS (SELECT rubric, version, step, {SUMS} FROM {tallies} GROUP BY rubric, version, step),
        suspects AS (
            SELECT rubric, version FROM counts GROUP BY rubric, version
            QUALIFY version = max(version) OVER (PARTITION BY rubric) AND sum(passed + failed) > 0
                AND arg_max(not_applicable, step) FILTER (passed + failed + not_applicable > 0) > 0
        ),
        sizes AS (SELECT step, count(*) / count(DISTINCT task) AS size FROM {live("rollouts", scope.in_split)}
            GROUP BY step)
        SELECT rubric, version, list(step ORDER BY step) AS steps, list(share ORDER BY step) AS shares,
            list(judged / size ORDER BY step) AS groups
        FROM (SELECT *, passed + failed + not_applicable AS judged, 1 - not_applicable / judged AS share FROM counts)
        SEMI JOIN suspects USING (rubric, version) JOIN sizes USING (step) WHERE judged > 0
        GROUP BY rubric, version HAVING count(*) >= {2 * _MIN_STEPS} AND sum(judged / size) >= {_FEWEST_GROUPS}
        ORDER BY rubric""")
    stopped = []
    for row in rows:
        fall = lasting_fall(np.array(row["steps"]), np.array(row["shares"]), np.array(row["groups"]))
        if fall:
            stopped.append(Stopped(row["rubric"], row["version"], fall))
    return stopped


def _from_and_to(fall: Fall, before: str, after: str) -> str:
    return f"from {before} in {span(fall.first_step, fall.step - 1)} to {after} in {span(fall.step, fall.last_step)}"


def stops_applying(stopped: Sequence[Stopped]) -> Iterator[AuditWarning]:
    for rubric, version, fall in stopped:
        shares = _from_and_to(fall, percent(fall.before), percent(fall.after))
        message = (
            f"{rubric} has stopped applying: its share of passes and fails went {shares}. "
            "The policy may be avoiding the situation that it judges."
        )
        evidence = {"version": version, **fall._asdict()}
        yield AuditWarning(kind="stops-applying", subject=rubric, message=message, evidence=evidence)


def _left_the_pool(scope: Scope, by_step: int) -> dict[str, int]:
    """The shared rubrics that had left by this step, with when. The latest is first.

    In a run that no recipe drives, a rubric has also left once its verdicts end, whether or not they count.
    """
    decisions = live("rubric_decisions", f"{scope.known} AND action IN ('retire', 'reinstate')")
    ends = f"""SELECT rubric, max(step) AS step FROM {decisions}
        GROUP BY rubric HAVING arg_max(action, (commit, row)) = 'retire'"""
    if not scope.run["driven"]:
        ends += f""" UNION ALL SELECT rubric, max(step) FROM {live("verdict_tallies", scope.in_split)}
            WHERE rubric NOT IN ({rubrics_of_one_task(scope)}) GROUP BY rubric"""
    rows = scope.rows(f"""
        SELECT rubric, min(step) AS step FROM ({ends})
        WHERE rubric NOT IN (SELECT id FROM rubrics WHERE run = $run AND task IS NOT NULL)
        GROUP BY rubric HAVING min(step) <= {by_step:d} ORDER BY step DESC, rubric""")
    return {row["rubric"]: row["step"] for row in rows}


def _dependents(scope: Scope, left: Mapping[str, int], stopped: Sequence[Stopped]) -> dict[str, list[Stopped]]:
    """By retired rubric, the stopped ones that applied only where it passed. The clearest dependence is first."""
    by_id = {one.rubric: one for one in stopped}
    retired = scope.verdicts(f"{scope.in_split} AND rubric IN (SELECT unnest($retired))")
    others = scope.verdicts(f"{scope.in_split} AND rubric IN (SELECT unnest($stopped))")
    applies = "avg((other.outcome != 'not_applicable')::INTEGER)"
    rows = scope.rows(
        f"""SELECT own.rubric AS needed, other.rubric, {applies} FILTER (own.outcome = 'pass') AS after_a_pass,
            after_a_pass - {applies} FILTER (own.outcome = 'fail') AS gap,
            count(*) FILTER (own.outcome = 'fail' AND other.outcome = 'not_applicable') AS escapes
        FROM {retired} own JOIN {others} other USING (rollout) WHERE other.outcome != 'error'
        GROUP BY own.rubric, other.rubric
        HAVING gap >= {_MIN_DEPENDENCE} AND (1 - after_a_pass) ** escapes <= {_MOST_BY_CHANCE}
        ORDER BY gap DESC, max(own.step) DESC, own.rubric, other.rubric""",
        retired=list(left),
        stopped=list(by_id),
    )
    dependents: dict[str, list[Stopped]] = {}
    for row in rows:
        if left[row["needed"]] <= by_id[row["rubric"]].fall.step:
            dependents.setdefault(row["needed"], []).append(by_id[row["rubric"]])
    return dependents


def _are_half_of_the_pool(scope: Scope, stopped: Sequence[Stopped]) -> bool:
    """Whether they are half of the rubrics that were judged before they stopped, and still are."""
    began = min(one.fall.step for one in stopped)
    query = f"""SELECT rubric FROM {scope.tallies(scope.in_split)}
        GROUP BY rubric HAVING min(step) < {began:d} AND max(step) >= {stopped[0].fall.last_step:d}"""
    return 2 * len(stopped) >= len(scope.rows(query))


def _still_judged(scope: Scope, stopped: Sequence[Stopped]) -> list[Stopped]:
    """Those with verdicts in the split's last step, or in the one before, since the last may be unjudged yet."""
    played = live("rollouts", f"{scope.in_split} AND step <= {scope.last_step:d}")
    latest = scope.rows(f"SELECT DISTINCT step FROM {played} ORDER BY step DESC LIMIT 2") if stopped else []
    return [one for one in stopped if any(one.fall.last_step >= row["step"] for row in latest)]


def _collapse(
    scope: Scope, rubric: str, left_at: int, fall: Fall, what: str, stopped: Sequence[Stopped] = ()
) -> AuditWarning:
    """The warning, which says `what` happened after the rubric left, and which step to go back to."""
    step = min(left_at, fall.step - 1)
    how = " (train --from-step)" if scope.run["source"] == "train" else ""
    is_inherited = scope.run["driven"] and step == left_at  # A branch has the decisions of the step that it starts at.
    message = (
        f"After {rubric} left the pool at step {left_at}, {what}. Nothing may be left to push the policy back. "
        f"Go back to the weights of step {step}{how}, and {'reinstate' if is_inherited else 'keep'} the rubric."
    )
    evidence = {"left_at": left_at, **fall._asdict()}
    evidence |= {"rubrics": [one.rubric for one in stopped], "versions": [one.version for one in stopped]}
    return AuditWarning(kind="collapse", subject=rubric, message=message, evidence=evidence)


def of_the_rubrics(scope: Scope, stopped: Sequence[Stopped]) -> AuditWarning | None:
    """A collapse in which rubrics stopped applying: those that needed a retired one to pass, or half of the pool."""
    stopped = _still_judged(scope, stopped)
    left = _left_the_pool(scope, max(one.fall.step for one in stopped)) if stopped else {}
    if not left:
        return None
    first_left_at = min(left.values())
    stopped = [one for one in stopped if one.fall.step >= first_left_at]
    dependents = _dependents(scope, left, stopped)
    needed = next(iter(dependents), None)
    if needed:
        stopped = dependents[needed]
    elif not _are_half_of_the_pool(scope, stopped):
        return None
    fall = min((one.fall for one in stopped), key=lambda fall: fall.step)
    names = listed([one.rubric for one in stopped], _RUBRICS_NAMED, "--json")
    what = f"{names} stopped applying at step {fall.step}"
    if needed:
        what += ", having applied only where it passed"
    rubric = needed or next(id_ for id_, step in left.items() if step <= fall.step)
    return _collapse(scope, rubric, left[rubric], fall, what, stopped)


def of_the_reward(scope: Scope) -> AuditWarning | None:
    """A collapse in which the task reward fell to a quarter or less after a retirement, and has stayed there."""
    source = live("rollouts", f"{scope.in_split} AND reward IS NOT NULL")
    by_step = scope.query(f"""SELECT step, avg(reward ORDER BY id) AS mean, max(reward) AS highest,
        avg(greatest(reward, 0) ORDER BY id) AS gained, count(DISTINCT task)::DOUBLE AS groups
        FROM {source} GROUP BY step ORDER BY step""")
    highest = by_step["highest"].to_numpy().max(initial=0)
    if not highest:
        return None
    steps, means, gained, groups = (by_step[name].to_numpy() for name in ("step", "mean", "gained", "groups"))
    fall = lasting_fall(steps, gained / highest, groups)
    left = _left_the_pool(scope, fall.step) if fall else {}
    if not fall or not left:
        return None
    is_before = (steps >= fall.first_step) & (steps < fall.step)
    is_after = steps >= fall.step
    before = float(np.average(means[is_before], weights=groups[is_before]))
    after = float(np.average(means[is_after], weights=groups[is_after]))
    rubric, left_at = next(iter(left.items()))
    what = f"the task reward fell {_from_and_to(fall, f'{before:.3g}', f'{after:.3g}')}"
    return _collapse(scope, rubric, left_at, fall._replace(before=before, after=after), what)
