"""Retirements for mastery that may not have been mastery."""

import json
from collections.abc import Iterator, Sequence

from ....schemas.pair import SKILL_SUFFIX
from ...projections.views import SUMS, live, of_rubric, person, standing_verdicts
from ...reports.figures import counted, percent, span, spans, wilson_interval
from ...reports.runs import Row
from ...reports.scope import Scope
from ...rules.lifecycles.review import MASTERED
from ...rules.numbers import exact, is_surely_at_least
from ..provenance import distrust_today, read_by_reviews, reviews
from ..results import AuditWarning

_WINDOWS = """(SELECT unnest($rubrics::VARCHAR[]) AS rubric, unnest($versions::BIGINT[]) AS version,
    unnest($firsts::BIGINT[]) AS first_step, unnest($lasts::BIGINT[]) AS last_step,
    unnest($bases::BIGINT[]) AS basis)"""


def mastered(scope: Scope, rubric: str | None = None) -> list[Row]:
    """The retirements for mastery. `until` is the step at which one was reinstated, or None while it holds."""
    own = of_rubric(rubric)
    where = f"{scope.known} AND {own} AND action = 'retire' AND cause = '{MASTERED}'"
    rows = [row | {"evidence": json.loads(row["evidence"])} for row in reviews(scope, where, rubric=rubric or "")]
    rows = [row for row in rows if "retire_at" in row["evidence"]]
    reinstating = live("rubric_decisions", f"{scope.known} AND {own} AND action = 'reinstate'")
    query = f"SELECT rubric, commit, step FROM {reinstating} ORDER BY commit"
    returns = scope.rows(query, rubric=rubric) if rows else []
    for row in rows:
        later = (one["step"] for one in returns if one["rubric"] == row["rubric"] and one["commit"] > row["commit"])
        row |= {"until": next(later, None), "applicable": row["passed"] + row["failed"]}
    return rows


def in_force(scope: Scope, retirements: Sequence[Row]) -> list[Row]:
    """The retirements of the scope's steps that have not been undone."""
    first, last = scope.steps or (0, scope.last_step)
    return [row for row in retirements if row["until"] is None and first <= row["step"] <= last]


def _over_windows(scope: Scope, query: str, retirements: Sequence[Row]) -> dict[str, Row]:
    """Runs a query in which `_WINDOWS` stands for these retirements' windows, and gives its rows by rubric."""
    names = {"rubrics": "rubric", "versions": "version", "firsts": "first_step", "lasts": "step", "bases": "basis"}
    columns = {name: [row[field] for row in retirements] for name, field in names.items()}
    return {row["rubric"]: row for row in scope.rows(query, **columns)} if retirements else {}


def about(kind: str, retirement: Row, message: str, **evidence: object) -> AuditWarning:
    """A warning on a retirement, whose message goes on from "R retired at step N"."""
    known = {name: retirement[name] for name in ("step", "version", "passed", "applicable")}
    lead = f"{retirement['rubric']} {retirement.get('verb', 'retired')} at step {retirement['step']}"
    return AuditWarning(kind=kind, subject=retirement["rubric"], message=f"{lead} {message}", evidence=known | evidence)


def _on_thin_evidence(retirements: Sequence[Row]) -> Iterator[AuditWarning]:
    for row in retirements:
        threshold = row["evidence"]["retire_at"]
        interval = wilson_interval(row["passed"], row["applicable"])
        if interval and not is_surely_at_least(row["passed"], row["applicable"], exact(threshold)):
            message = (
                f"on thin evidence: {row['passed']:,} of {row['applicable']:,} passed, and the 95% interval reaches "
                f"down to {percent(interval[0])}, below the threshold of {100 * threshold:g}%."
            )
            yield about("thin-evidence", row, message, interval=interval, threshold=threshold)


def _under_guidance(scope: Scope, retirements: Sequence[Row]) -> Iterator[AuditWarning]:
    """Retirements in whose window rollouts saw the skill, even if a person hid it before the window closed."""
    rollouts = live("rollouts", f"{scope.known} AND split = 'train'")
    query = f"""SELECT rubric, count(*) AS rollouts,
            count_if(list_contains(skills, rubric || '{SKILL_SUFFIX}')) AS shown
        FROM {_WINDOWS} JOIN {rollouts} ON step BETWEEN first_step AND last_step GROUP BY rubric HAVING shown > 0"""
    doubted = [row for row in retirements if not row["evidence"].get("retire_on_unguided")]
    found = _over_windows(scope, query, doubted)
    for row in (row for row in doubted if row["rubric"] in found):
        shown = int(found[row["rubric"]]["shown"])
        rollouts = found[row["rubric"]]["rollouts"]
        message = (
            f"while its skill was shown, to {shown:,} of the window's {rollouts:,} rollouts. "
            "The policy may not do as well without it."
        )
        yield about("retired-under-guidance", row, message, shown=shown, rollouts=rollouts)


def _on_distrusted_verdicts(scope: Scope, retirements: Sequence[Row]) -> Iterator[AuditWarning]:
    is_distrusted = distrust_today(scope) if retirements else None
    if is_distrusted is None:
        return
    for row, read in zip(retirements, read_by_reviews(scope, retirements), strict=True):
        doubtful = {place: count for place, count in read.items() if is_distrusted(*place)}
        if doubtful:
            judges = sorted({judge for judge, _ in doubtful})
            total = sum(doubtful.values())
            message = (
                f"on {counted(total, 'verdict')} that no longer count: {', '.join(judges)} is distrusted on "
                f"{spans(step for _, step in doubtful)}."
            )
            yield about("distrusted-evidence", row, message, verdicts=total, judges=judges)


def on_distrusted_evidence(scope: Scope) -> list[str]:
    """The rubrics that are still retired by a rule's review which read verdicts that are now distrusted."""
    is_distrusted = distrust_today(scope)
    if is_distrusted is None:
        return []
    returns = live("rubric_decisions", f"{scope.known} AND action = 'reinstate'")
    query = f"SELECT rubric, max(commit) AS commit FROM {returns} GROUP BY rubric"
    returned = {row["rubric"]: row["commit"] for row in scope.rows(query)}
    retired = reviews(scope, f"{scope.known} AND action = 'retire'")
    holding = [row for row in retired if row["commit"] > returned.get(row["rubric"], 0)]
    reads = zip(holding, read_by_reviews(scope, holding), strict=True)
    return [row["rubric"] for row, read in reads if any(is_distrusted(*place) for place in read)]


def doubts(scope: Scope, retirements: Sequence[Row]) -> Iterator[AuditWarning]:
    holding = in_force(scope, retirements)
    yield from _on_thin_evidence(holding)
    yield from _under_guidance(scope, holding)
    yield from _on_distrusted_verdicts(scope, holding)


def verdicts_that_change_rates(where: str) -> str:
    """SQL that counts verdicts as `n`, less people's labels that are second opinions or repeat a judge's outcome."""
    labels = standing_verdicts(f"{where} AND {person('judge')}")
    by_people = f"(FROM {labels} WHERE second_opinion IS NOT true)"
    by_judges = f"{where} AND NOT {person('judge')}"
    return f"""(SELECT rubric, version, step, commit, passed + failed + not_applicable + errors AS n
        FROM {live("verdict_tallies", by_judges)}
        UNION ALL SELECT rubric, version, step, commit, 1
        FROM {by_people} ANTI JOIN {live("verdicts", by_judges)} USING (rollout, rubric, version, outcome))"""


def late_verdicts(scope: Scope, retirements: Sequence[Row]) -> Iterator[AuditWarning]:
    """Retirements whose window got more verdicts afterwards."""
    holding = in_force(scope, retirements)
    where = f"{scope.known} AND split = 'train' AND list_contains($rubrics, rubric)"
    within = f"JOIN {_WINDOWS} USING (rubric, version) WHERE step BETWEEN first_step AND last_step"
    query = f"""SELECT rubric, sum(n)::BIGINT AS late
        FROM {verdicts_that_change_rates(where)} {within} AND commit > basis GROUP BY rubric"""
    late = _over_windows(scope, query, holding)
    holding = [row for row in holding if row["rubric"] in late]
    source = scope.tallies(where)
    today = _over_windows(scope, f"SELECT rubric, {SUMS} FROM {source} {within} GROUP BY rubric", holding)
    for row in holding:
        count = late[row["rubric"]]["late"]
        rate = today.get(row["rubric"], {}).get("pass_rate")
        now = "none counts today" if rate is None else f"today's verdicts give {percent(rate)}"
        message = (
            f"at {percent(row['passed'], row['applicable'])}, before {counted(count, 'late verdict')} on "
            f"{span(row['first_step'], row['step'])}; {now}."
        )
        yield about("late-verdicts", row, message, late=count, pass_rate_today=rate)
