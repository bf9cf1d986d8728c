"""Rubrics that measure something else than they say, the same as another, or nothing."""

from collections.abc import Iterator

import numpy as np

from ...projections.views import SUMS
from ...reports.figures import cohens_kappa, counted, percent
from ...reports.scope import Scope
from .arrays import Floats, Indices, Sheet, centred
from .concern import Concern

_MIN_CORRELATION, _MIN_Z = 0.3, 4.0
_MIN_SPREAD_LEFT = 0.1
_MIN_AGREEMENT, _MIN_KAPPA, _MIN_SHARED, _MIN_OF_EACH = 0.95, 0.8, 30, 10
_MOST_RUBRICS_COMPARED, _ROLLOUTS_AT_ONCE = 500, 10_000
_MIN_NOT_APPLICABLE = 20


def _ranks(values: Floats) -> Floats:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[index]


def _like_with_like(sheet: Sheet, ranks: Floats, known: Indices) -> tuple[Indices, str]:
    """Within a task's group, or a policy that grows both wordier and better would make every rubric look guilty."""
    steps = np.unique(sheet.step, return_inverse=True)[1]
    for cells, label in ((sheet.group, "of a group"), (steps, "of a step")):
        if np.var(centred(ranks[known], cells[known])) >= _MIN_SPREAD_LEFT * np.var(ranks[known]):
            return cells, label
    return np.zeros_like(steps), "of the run"


def tracks_length(sheet: Sheet) -> Iterator[Concern]:
    known = np.flatnonzero(~np.isnan(sheet.length))
    if not (kept := ~np.isnan(sheet.length[sheet.rollout])).any():
        return
    ranks, count = _ranks(np.nan_to_num(sheet.length)), len(sheet.rubrics)
    cells, label = _like_with_like(sheet, ranks, known)
    rollout, rubric, passed = sheet.rollout[kept], sheet.rubric[kept], sheet.passed[kept]
    distinct, cell = np.unique(cells[rollout] * count + rubric, return_inverse=True)
    longer, better = centred(ranks[rollout], cell), centred(passed, cell)
    together, spread, variety = (np.bincount(rubric, one, count) for one in (longer * better, longer**2, better**2))
    correlation = together / np.sqrt(np.maximum(spread * variety, 1e-12))
    freedom = np.bincount(rubric, minlength=count) - np.bincount(distinct % count, minlength=count)
    strength = np.abs(correlation)
    for index in map(int, np.flatnonzero((strength >= _MIN_CORRELATION) & (strength * np.sqrt(freedom) >= _MIN_Z))):
        own, value = rubric == index, float(correlation[index])
        message = (
            f"{sheet.name(index)} tracks length: the {'longer' if value > 0 else 'shorter'} rollouts {label} pass it "
            f"more often (correlation {value:+.2f} over {int(own.sum()):,} verdicts). The policy can learn length in "
            "place of the behaviour."
        )
        yield Concern("tracks-length", sheet.rubrics[index][0], message, {"correlation": value})


def _joint_counts(sheet: Sheet, compared: Indices) -> Floats:
    """Rows and columns are each rubric's passes, and then each rubric's fails."""
    size, column = len(compared), np.full(len(sheet.rubrics), -1)
    column[compared] = np.arange(size)
    kept = column[sheet.rubric] >= 0
    rollout, columns = sheet.rollout[kept], (column[sheet.rubric] + size * (sheet.passed == 0))[kept]
    joint = np.zeros((2 * size, 2 * size))
    for first in range(0, len(sheet.step), _ROLLOUTS_AT_ONCE):
        own = (rollout >= first) & (rollout < first + _ROLLOUTS_AT_ONCE)
        table = np.zeros((min(_ROLLOUTS_AT_ONCE, len(sheet.step)), 2 * size), np.float32)
        table[rollout[own] - first, columns[own]] = 1
        joint += table.T @ table
    return joint


def always_agree(sheet: Sheet) -> Iterator[Concern]:
    """Two that nearly always pass agree by that alone, so each must have passed and failed."""
    verdicts, passes = sheet.per_rubric(), sheet.per_rubric(sheet.passed)
    varied = np.flatnonzero((np.minimum(passes, verdicts - passes) >= _MIN_OF_EACH) & (verdicts >= _MIN_SHARED))
    compared = np.sort(varied[np.argsort(-verdicts[varied], kind="stable")[:_MOST_RUBRICS_COMPARED]])
    joint, size = _joint_counts(sheet, compared), len(compared)
    cells = [joint[rows, columns] for rows in np.s_[:size, size:] for columns in np.s_[:size, size:]]
    shared, same = np.sum(cells, axis=0), cells[0] + cells[3]
    alike = (
        (same >= _MIN_AGREEMENT * shared) & (shared >= _MIN_SHARED) & (np.minimum(cells[0], cells[3]) >= _MIN_OF_EACH)
    )
    told: set[int] = set()
    for row in (row for row in range(size) if row not in told):
        kappas = {
            column: cohens_kappa(*(int(cell[row, column]) for cell in cells)) or 0.0
            for column in map(int, np.flatnonzero(alike[row]))
            if column > row and sheet.rubrics[compared[column]][0] != sheet.rubrics[compared[row]][0]
        }
        if twins := [column for column, kappa in kappas.items() if kappa >= _MIN_KAPPA]:
            told.update(twins)
            weakest = min(twins, key=kappas.__getitem__)
            both, members = int(shared[row, weakest]), [int(compared[one]) for one in (row, *twins)]
            names, ids = [sheet.name(one) for one in members], [sheet.rubrics[one][0] for one in members]
            message = (
                f"{', '.join(names[:-1])} and {names[-1]} agree on {percent(int(same[row, weakest]), both)} of "
                f"{both:,} rollouts (kappa {kappas[weakest]:.2f}), so one behaviour may count more than once."
            )
            yield Concern("always-agree", ids[0], message, {"rubrics": ids, "pairs": both, "kappa": kappas[weakest]})


def never_applies(scope: Scope) -> Iterator[Concern]:
    """Of the newest version only: an older one has been seen to."""
    source = scope.tallies(scope.in_split)
    newest = "QUALIFY version = max(version) OVER (PARTITION BY rubric) ORDER BY rubric"
    for row in scope.rows(f"SELECT rubric, version, {SUMS} FROM {source} GROUP BY rubric, version {newest}"):
        counts = {name: row[name] for name in ("not_applicable", "errors")}
        if row["pass_rate"] is None and sum(counts.values()) >= _MIN_NOT_APPLICABLE:
            message = (
                f"{row['rubric']} never applies: it has no pass or fail, but {counts['not_applicable']:,} not "
                f"applicable and {counted(counts['errors'], 'error')}. It teaches nothing."
            )
            yield Concern("never-applies", row["rubric"], message, counts)
