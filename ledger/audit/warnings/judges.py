"""Judges that did not stay the same through a run."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow as pa

from ...projections.views import BY_A_JUDGE, live
from ...reports.figures import counted, listed, percent, span
from ...reports.scope import Scope
from ..results import LEFT_OUT, AuditWarning
from .arrays import MIN_G, Floats, Indices, log_likelihood

_MIN_CHANGE = 0.05
_HIGH_RATE = 0.25
_MIN_ROLLOUTS = 20
_MOST_BINS = 400
_VERSIONS_NAMED = 5


def changed(scope: Scope) -> Iterator[AuditWarning]:
    """Judges whose fingerprint changed, or whose server swapped its model under an unchanged config."""
    sources = {
        "fingerprint": live("verdicts", f"{scope.in_steps} AND fingerprint IS NOT NULL"),
        "model": live("model_calls", f"{scope.in_steps} AND model IS NOT NULL AND purpose IN ('judge', 'grade')"),
    }
    warned: set[str] = set()
    for column, source in sources.items():
        rows = scope.rows(f"""
            SELECT judge, {column} AS value, min(step) AS first_step, max(step) AS last_step FROM {source}
            GROUP BY judge, value QUALIFY count(*) OVER (PARTITION BY judge) > 1
            ORDER BY judge, min((commit, row))""")
        for judge, members in groupby(rows, itemgetter("judge")):
            versions = [{column: row["value"]} | {n: row[n] for n in ("first_step", "last_step")} for row in members]
            named = [f"{one[column]} in {span(one['first_step'], one['last_step'])}" for one in versions]
            listing = listed(named, _VERSIONS_NAMED, "--json", ", then ")
            message = f"The {column} of the judge {judge} changed: {listing}. Its pass rates may not be comparable."
            if judge not in warned:
                yield AuditWarning(
                    kind="judge-changed", subject=judge, message=message, evidence={"versions": versions}
                )
            warned.add(judge)


def _worst_stretch(errors: Floats, asked: Floats, clustering: float) -> tuple[int, int] | None:
    """The run of steps whose error rate stands out most from the others', by a likelihood-ratio test."""
    edges = np.unique(np.linspace(0, len(asked), min(len(asked), _MOST_BINS) + 1).astype(int))
    starts, ends = (edges[index] for index in np.triu_indices(len(edges), 1))
    failed, tried = (np.concatenate([[0], np.cumsum(one)]) for one in (errors, asked))
    inside = failed[ends] - failed[starts], tried[ends] - tried[starts]
    outside = failed[-1] - inside[0], tried[-1] - inside[1]
    g = 2 * (log_likelihood(*inside) + log_likelihood(*outside) - log_likelihood(failed[-1:], tried[-1:]))
    g *= inside[0] / inside[1] - outside[0] / np.maximum(outside[1], 1) >= _MIN_CHANGE
    best = int(g.argmax())
    return (int(starts[best]), int(ends[best])) if g[best] >= MIN_G * clustering else None


def _clustering(step: Indices, errors: Floats, asked: Floats) -> float:
    """The design effect: how many rollouts count as one, since a prompt that is too long fails its whole group."""
    rate = np.bincount(step, errors) / np.bincount(step, asked)
    expected = ((np.bincount(step) - 1) * rate * (1 - rate)).sum()
    size = float(asked.mean())
    observed = (asked * (errors / asked - rate[step]) ** 2).sum()
    return float(np.clip(observed / expected, 1, size)) if expected else size


def _error_warning(judge: str, groups: pa.Table) -> AuditWarning | None:
    steps, step = np.unique(groups["step"].to_numpy(), return_inverse=True)
    by_group = groups["errors"].to_numpy(), groups["rollouts"].to_numpy().astype(float)
    errors, asked = (np.bincount(step, values).astype(float) for values in by_group)
    stretch = _worst_stretch(errors, asked, _clustering(step, *by_group))
    if stretch:
        own = slice(*stretch)
        first = int(steps[own][0])
        last = int(steps[own][-1])
        rate = round(float(errors[own].sum() / asked[own].sum()), 12)
        usual = abs(round(float((errors.sum() - errors[own].sum()) / (asked.sum() - asked[own].sum())), 12))
        message = (
            f"The error rate of the judge {judge} changed: {percent(rate)} in {span(first, last)}, and "
            f"{percent(usual)} in the others."
        )
        evidence = {"first_step": first, "last_step": last, "error_rate": rate, "otherwise": usual}
        return AuditWarning(kind="judge-errors", subject=judge, message=message, evidence=evidence)
    rate = round(float(errors.sum() / max(asked.sum(), 1)), 12)
    if asked.sum() >= _MIN_ROLLOUTS and rate >= _HIGH_RATE:
        message = f"The judge {judge} fails throughout: {percent(rate)} of what it was asked ended in an error."
        return AuditWarning(kind="judge-errors", subject=judge, message=message, evidence={"error_rate": rate})
    return None


def error_rates(scope: Scope) -> Iterator[AuditWarning]:
    """Judges that fail often, or more often in some steps. It counts rollouts, since one call fails all verdicts."""
    erring = f"SELECT DISTINCT judge FROM {live('verdict_tallies', scope.in_split)} WHERE errors > 0 ORDER BY judge"
    shares = f"""SELECT rollout AS id, avg((outcome = 'error')::INTEGER) AS share
        FROM {live("verdicts", f"{scope.in_split} AND judge = $judge")} GROUP BY rollout"""
    query = f"""SELECT step, sum(share) AS errors, count(*) AS rollouts
        FROM ({shares}) JOIN {live("rollouts", scope.in_split)} USING (id) GROUP BY step, task ORDER BY step, task"""
    for judge in (row["judge"] for row in scope.rows(erring)):
        groups = scope.query(query, judge=judge)
        if warning := _error_warning(judge, groups):
            yield warning


def replaced(scope: Scope) -> Iterator[AuditWarning]:
    """Judges that took over from another. An imported table has no fingerprints, so a new name is the only sign."""
    source = live("verdict_tallies", f"{scope.in_split} AND {BY_A_JUDGE}")
    rows = scope.rows(f"""
        WITH served AS (SELECT judge, min(step) AS first, max(step) AS last, list(DISTINCT rubric) AS rubrics
            FROM {source} GROUP BY judge)
        SELECT later.judge, arg_max(earlier.judge, (earlier.last, earlier.judge)) AS before,
            any_value(later.first) AS step
        FROM served earlier JOIN served later
            ON earlier.last < later.first AND list_has_any(earlier.rubrics, later.rubrics)
        GROUP BY later.judge ORDER BY step, later.judge""")
    for row in rows[:_VERSIONS_NAMED]:
        message = (
            f"The judge {row['judge']} took over from {row['before']} at step {row['step']}. Pass rates before and "
            "after may not be comparable."
        )
        yield AuditWarning(
            kind="judge-changed",
            subject=row["judge"],
            message=message,
            evidence={"before": row["before"], "step": row["step"]},
        )
    rest = rows[_VERSIONS_NAMED:]
    if rest:
        steps = span(rest[0]["step"], rest[-1]["step"])
        message = f"Another judge took over {counted(len(rest), 'more time')}, in {steps}. --json lists each."
        evidence = {"left_out": len(rest), "of": len(rows), "changes": rest}
        yield AuditWarning(kind=LEFT_OUT, subject="judge-changed", message=message, evidence=evidence)
