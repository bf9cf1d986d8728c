"""Judges that did not stay the same through a run."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from ...projections.views import live
from ...reports.figures import percent, span
from ...reports.scope import Scope
from .concern import Concern
from .sheet import Floats

_MIN_CHANGE, _MIN_G = 0.05, 20.0
_MOST_BINS = 400
_VERSIONS_NAMED = 5


def changed(scope: Scope) -> Iterator[Concern]:
    """A server can swap its model under an unchanged config, so the name that it answers with counts too."""
    sources = {
        "fingerprint": live("verdicts", f"{scope.in_steps} AND fingerprint IS NOT NULL"),
        "model": live("model_calls", f"{scope.in_steps} AND model IS NOT NULL AND purpose IN ('judge', 'grade')"),
    }
    told: set[str] = set()
    for column, source in sources.items():
        rows = scope.rows(f"""
            SELECT judge, {column} AS value, min(step) AS first_step, max(step) AS last_step FROM {source}
            GROUP BY judge, value QUALIFY count(*) OVER (PARTITION BY judge) > 1
            ORDER BY judge, min((commit, row))""")
        for judge, members in groupby(rows, itemgetter("judge")):
            versions = [{column: row["value"]} | {n: row[n] for n in ("first_step", "last_step")} for row in members]
            named = [f"{one[column]} in {span(one['first_step'], one['last_step'])}" for one in versions]
            listing = ", then ".join(named[:_VERSIONS_NAMED]) + ", …" * (len(named) > _VERSIONS_NAMED)
            message = f"The {column} of the judge {judge} changed: {listing}. Its pass rates may not be comparable."
            if judge not in told:
                yield Concern("judge-changed", judge, message, {"versions": versions})
            told.add(judge)


def _log_likelihood(errors: Floats, asked: Floats) -> Floats:
    rate = np.clip(errors / np.maximum(asked, 1), 1e-12, 1 - 1e-12)
    return errors * np.log(rate) + (asked - errors) * np.log1p(-rate)


def _worst_stretch(errors: Floats, asked: Floats) -> tuple[int, int] | None:
    """The run of steps whose error rate stands out most from the others', by a likelihood-ratio test."""
    edges = np.unique(np.linspace(0, len(asked), min(len(asked), _MOST_BINS) + 1).astype(int))
    starts, ends = (edges[index] for index in np.triu_indices(len(edges), 1))
    failed, tried = (np.concatenate([[0], np.cumsum(one)]) for one in (errors, asked))
    inside = failed[ends] - failed[starts], tried[ends] - tried[starts]
    outside = failed[-1] - inside[0], tried[-1] - inside[1]
    g = 2 * (_log_likelihood(*inside) + _log_likelihood(*outside) - _log_likelihood(failed[-1:], tried[-1:]))
    g *= inside[0] / inside[1] - outside[0] / np.maximum(outside[1], 1) >= _MIN_CHANGE
    best = int(g.argmax())
    return (int(starts[best]), int(ends[best])) if g[best] >= _MIN_G else None


def error_rates(scope: Scope) -> Iterator[Concern]:
    """By rollout, since one failed call takes all of a rollout's verdicts with it. A retry that worked is no error."""
    source = live("verdicts", scope.in_split)
    rows = scope.rows(f"""
        WITH erring AS (SELECT DISTINCT judge FROM {source} WHERE outcome = 'error'),
        asked AS (SELECT judge, step, rollout, bool_and(outcome = 'error') AS failed
            FROM {source} SEMI JOIN erring USING (judge) GROUP BY judge, step, rollout, rubric)
        SELECT judge, step, sum(share) AS errors, count(*) AS rollouts
        FROM (SELECT judge, step, avg(failed::INTEGER) AS share FROM asked GROUP BY judge, step, rollout)
        GROUP BY judge, step ORDER BY judge, step""")
    for judge, members in groupby(rows, itemgetter("judge")):
        steps, errors, asked = np.array([(row["step"], row["errors"], row["rollouts"]) for row in members]).T
        if stretch := _worst_stretch(errors, asked):
            own, first, last = slice(*stretch), int(steps[stretch[0]]), int(steps[stretch[1] - 1])
            rate = round(float(errors[own].sum() / asked[own].sum()), 12)
            usual = round(float((errors.sum() - errors[own].sum()) / (asked.sum() - asked[own].sum())), 12)
            message = (
                f"The error rate of the judge {judge} changed: {percent(rate, 1)} in {span(first, last)}, and "
                f"{percent(abs(usual), 1)} in the others."
            )
            evidence = {"first_step": first, "last_step": last, "error_rate": rate, "otherwise": abs(usual)}
            yield Concern("judge-errors", judge, message, evidence)
