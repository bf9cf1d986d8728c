"""Rubrics that measure something else than they say, the same as another, or nothing."""

from collections.abc import Iterator

import numpy as np

from ...projections.views import SUMS
from ...reports.figures import cohens_kappa, counted, percent
from ...reports.scope import Scope
from ..results import LEFT_OUT, AuditWarning
from .arrays import Floats, Indices, RunArrays, centred

_MIN_CORRELATION = 0.3
_MIN_Z = 4.0
_MIN_SPREAD_LEFT = 0.1
_MIN_AGREEMENT = 0.95
_MIN_KAPPA = 0.8
_MIN_SHARED = 30
_MIN_OF_EACH = 10
_MOST_RUBRICS_COMPARED = 500
_ROLLOUTS_AT_ONCE = 10_000
_MIN_NOT_APPLICABLE = 20


def _ranks(values: Floats) -> Floats:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[index]


def _strata(arrays: RunArrays, ranks: Floats, known: Indices) -> tuple[Indices, str]:
    """The narrowest strata within which lengths still vary, and their name.

    Over a whole run, a policy that grows both wordier and better would make every rubric track length.
    """
    steps = np.unique(arrays.step, return_inverse=True)[1]
    for cells, label in ((arrays.group, "of a group"), (steps, "of a step")):
        if np.var(centred(ranks[known], cells[known])) >= _MIN_SPREAD_LEFT * np.var(ranks[known]):
            return cells, label
    return np.zeros_like(steps), "of the run"


def tracks_length(arrays: RunArrays) -> Iterator[AuditWarning]:
    """Rubrics whose outcome correlates with a rollout's rank by length."""
    known = np.flatnonzero(~np.isnan(arrays.length))
    kept = ~np.isnan(arrays.length[arrays.rollout])
    if not kept.any():
        return
    ranks = _ranks(np.nan_to_num(arrays.length))
    count = len(arrays.rubrics)
    cells, label = _strata(arrays, ranks, known)
    rollout = arrays.rollout[kept]
    rubric = arrays.rubric[kept]
    passed = arrays.passed[kept]
    distinct, cell = np.unique(cells[rollout] * count + rubric, return_inverse=True)
    longer = centred(ranks[rollout], cell)
    better = centred(passed, cell)
    together, spread, variety = (np.bincount(rubric, one, count) for one in (longer * better, longer**2, better**2))
    correlation = together / np.sqrt(np.maximum(spread * variety, 1e-12))
    verdicts = np.bincount(rubric, minlength=count)
    freedom = verdicts - np.bincount(distinct % count, minlength=count)
    strength = np.abs(correlation)
    for index in map(int, np.flatnonzero((strength >= _MIN_CORRELATION) & (strength * np.sqrt(freedom) >= _MIN_Z))):
        value = float(correlation[index])
        message = (
            f"{arrays.name(index)} tracks length: the {'longer' if value > 0 else 'shorter'} rollouts {label} pass it "
            f"more often (correlation {value:+.2f} over {verdicts[index]:,} verdicts). The policy can learn length in "
            "place of the behaviour."
        )
        id_, version = arrays.rubrics[index]
        evidence = {"correlation": value, "version": version}
        yield AuditWarning(kind="tracks-length", subject=id_, message=message, evidence=evidence)


def _joint_counts(arrays: RunArrays, compared: Indices) -> Floats:
    """How often two outcomes met in a rollout. Rows and columns are each rubric's passes, then each one's fails."""
    size = len(compared)
    column = np.full(len(arrays.rubrics), -1)
    column[compared] = np.arange(size)
    kept = column[arrays.rubric] >= 0
    rollout = arrays.rollout[kept]
    columns = (column[arrays.rubric] + size * (arrays.passed == 0))[kept]
    joint = np.zeros((2 * size, 2 * size))
    for first in range(0, len(arrays.step), _ROLLOUTS_AT_ONCE):
        own = (rollout >= first) & (rollout < first + _ROLLOUTS_AT_ONCE)
        table = np.zeros((min(_ROLLOUTS_AT_ONCE, len(arrays.step)), 2 * size), np.float32)
        table[rollout[own] - first, columns[own]] = 1
        joint += table.T @ table
    return joint


def _not_compared(compared: int, varied: int) -> AuditWarning:
    message = (
        f"The check always-agree compared the {compared:,} most judged of {varied:,} rubrics that both pass and fail, "
        f"and left out {varied - compared:,}. Fewer --steps hold fewer."
    )
    evidence = {"left_out": varied - compared, "of": varied}
    return AuditWarning(kind=LEFT_OUT, subject="always-agree", message=message, evidence=evidence)


def always_agree(arrays: RunArrays) -> Iterator[AuditWarning]:
    """Rubrics that duplicate one another. Each must have passed and failed: two that always pass agree anyway."""
    verdicts = arrays.per_rubric()
    passes = arrays.per_rubric(arrays.passed)
    varied = np.flatnonzero((np.minimum(passes, verdicts - passes) >= _MIN_OF_EACH) & (verdicts >= _MIN_SHARED))
    compared = np.sort(varied[np.argsort(-verdicts[varied], kind="stable")[:_MOST_RUBRICS_COMPARED]])
    joint = _joint_counts(arrays, compared)
    size = len(compared)
    cells = [joint[rows, columns] for rows in np.s_[:size, size:] for columns in np.s_[:size, size:]]
    both_pass, _, _, both_fail = cells
    shared = np.sum(cells, axis=0)
    same = both_pass + both_fail
    has_enough = (shared >= _MIN_SHARED) & (np.minimum(both_pass, both_fail) >= _MIN_OF_EACH)
    alike = has_enough & (same >= _MIN_AGREEMENT * shared)
    warned: set[int] = set()
    for row in (row for row in range(size) if row not in warned):
        kappas = {
            column: cohens_kappa(*(int(cell[row, column]) for cell in cells)) or 0.0
            for column in map(int, np.flatnonzero(alike[row]))
            if column > row and arrays.rubrics[compared[column]][0] != arrays.rubrics[compared[row]][0]
        }
        twins = [column for column, kappa in kappas.items() if kappa >= _MIN_KAPPA]
        if twins:
            warned.update(twins)
            weakest = min(twins, key=kappas.__getitem__)
            both = int(shared[row, weakest])
            members = [int(compared[one]) for one in (row, *twins)]
            names = [arrays.name(one) for one in members]
            ids = [arrays.rubrics[one][0] for one in members]
            versions = [arrays.rubrics[one][1] for one in members]
            message = (
                f"{', '.join(names[:-1])} and {names[-1]} agree on {percent(int(same[row, weakest]), both)} of "
                f"{both:,} rollouts (kappa {kappas[weakest]:.2f}), so one behaviour may count more than once."
            )
            yield AuditWarning(
                kind="always-agree",
                subject=ids[0],
                message=message,
                evidence={"rubrics": ids, "versions": versions, "pairs": both, "kappa": kappas[weakest]},
            )
    if size < len(varied):
        yield _not_compared(size, len(varied))


def never_applies(scope: Scope) -> Iterator[AuditWarning]:
    """Rubrics whose newest version has many verdicts, but no pass or fail."""
    source = scope.tallies(scope.in_split)
    newest = "QUALIFY version = max(version) OVER (PARTITION BY rubric) ORDER BY rubric"
    for row in scope.rows(f"SELECT rubric, version, {SUMS} FROM {source} GROUP BY rubric, version {newest}"):
        counts = {name: row[name] for name in ("not_applicable", "errors")}
        if row["pass_rate"] is None and sum(counts.values()) >= _MIN_NOT_APPLICABLE:
            message = (
                f"{row['rubric']} never applies: it has no pass or fail, but {counts['not_applicable']:,} not "
                f"applicable and {counted(counts['errors'], 'error')}. It teaches nothing."
            )
            yield AuditWarning(kind="never-applies", subject=row["rubric"], message=message, evidence=counts)
