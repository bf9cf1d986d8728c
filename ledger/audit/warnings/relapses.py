"""Retired rubrics that the policy has stopped meeting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from operator import itemgetter

from ....schemas.parts import AriseLifecycle
from ...projections.views import live
from ...reports.figures import percent, span, wilson_interval
from ...reports.runs import Row
from ...reports.scope import Scope
from ...rules.numbers import exact, is_surely_at_least
from ..results import AuditWarning

# A rubric retires on its luckiest window, so a rate a little below the threshold is what to expect afterwards.
_MARGIN = 0.15


def _same_criterion(scope: Scope, retirements: Sequence[Row]) -> dict[tuple[str, int], list[tuple[str, int]]]:
    """For each retired rubric, itself and the later ones with its criterion: a fault is often proposed again."""
    shared = live("rubrics", f"{scope.known} AND task IS NULL AND criterion != ''")
    rows = scope.rows(
        f"""SELECT old.id, old.version, list(struct_pack(id := later.id, version := later.version)) AS twins
        FROM {shared} old JOIN {shared} later USING (criterion)
        WHERE old.id IN (SELECT unnest($ids)) AND (later.commit > old.commit AND later.id != old.id
            OR (later.id, later.version) = (old.id, old.version)) GROUP BY ALL""",
        ids=[row["rubric"] for row in retirements],
    )
    twins = {(row["id"], row["version"]): [(one["id"], one["version"]) for one in row["twins"]] for row in rows}
    return {key: twins.get(key, [key]) for key in ((row["rubric"], row["version"]) for row in retirements)}


def _stretches(retirement: Row, since: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """Each window after the retirement, and all of them together, for a sample that is too small in any one."""
    windows = defaultdict(list)
    length = retirement["step"] - retirement["first_step"] + 1
    for row in since:
        windows[(row["step"] - retirement["step"] - 1) // length].append(row)
    yield from windows.values()
    yield since


def _relapse(retirement: Row, since: Sequence[Row]) -> AuditWarning | None:
    def upper_end(rows: Sequence[Row]) -> float:
        interval = wilson_interval(sum(row["passed"] for row in rows), sum(row["applicable"] for row in rows))
        return interval[1] if interval else 1.0

    id_ = retirement["rubric"]
    worst = min(_stretches(retirement, since), key=upper_end)
    if upper_end(worst) >= retirement["evidence"]["retire_at"] - _MARGIN:
        return None
    passed, applicable = (sum(row[name] for row in worst) for name in ("passed", "applicable"))
    steps = [row["step"] for row in worst]
    aliases = sorted({row["rubric"] for row in worst} - {id_})
    message = (
        f"{id_} {retirement.get('verb', 'retired')} at step {retirement['step']} at "
        f"{percent(retirement['passed'], retirement['applicable'])}, and "
        f"fell to {percent(passed, applicable)} ({passed:,} of {applicable:,}) in {span(min(steps), max(steps))}"
    )
    if aliases:
        message += f", as {', '.join(aliases)}"
    message += "." if retirement["until"] is None else f". It was reinstated at step {retirement['until']}."
    evidence = {"step": retirement["step"], "passed": passed, "applicable": applicable}
    keys = sorted({(row["rubric"], row["version"]) for row in worst})
    evidence |= {"rubrics": [rubric for rubric, _ in keys], "versions": [version for _, version in keys]}
    evidence |= {"version": retirement["version"], "threshold": retirement["evidence"]["retire_at"]}
    return AuditWarning(
        kind="relapse",
        subject=id_,
        message=message,
        evidence=evidence | {"first_step": min(steps), "last_step": max(steps)},
    )


def relapses(scope: Scope, retirements: Sequence[Row]) -> Iterator[AuditWarning]:
    """Relapses, as seen by `lifecycle.watch_retired`, by a retention check, or in a rubric that came back."""
    if not retirements:
        return
    twins = _same_criterion(scope, retirements)
    earliest = min(row["step"] for row in retirements)
    where = f"{scope.in_steps} AND step >= {earliest:d} AND split != 'eval' AND rubric IN (SELECT unnest($ids))"
    by_rubric = defaultdict(list)
    for row in scope.rows(
        f"""SELECT rubric, version, step, split, passed, passed + failed AS applicable
        FROM {scope.tallies(where)} WHERE passed + failed > 0""",
        ids=sorted({id_ for keys in twins.values() for id_, _ in keys}),
    ):
        by_rubric[row["rubric"], row["version"]].append(row)
    for retirement in retirements:
        step = retirement["step"]
        until = retirement["until"] or scope.last_step + 1
        own = (row for key in twins.get((retirement["rubric"], retirement["version"]), ()) for row in by_rubric[key])
        # A retention check of the step that retired it comes after its update; that step's own rollouts before.
        since = [row for row in own if step + (row["split"] == "train") <= row["step"] <= until]
        if warning := _relapse(retirement, since):
            yield warning


def would_have_retired(scope: Scope) -> list[Row]:
    """For a run that retired nothing: where ARISE would have, on the lower end of the interval."""
    from ..what_if.undriven import UndrivenRerun  # It needs every rule, which `why` can do without.

    settings = AriseLifecycle(retire_on_lower_bound=True)
    fewest = next(n for n in count(1) if is_surely_at_least(n, n, exact(settings.retire_at)))
    could_retire = f"SELECT rubric FROM verdict_tallies WHERE run = $run GROUP BY 1 HAVING sum(passed) >= {fewest:d}"
    decisions = UndrivenRerun(replace(scope, steps=None), settings, could_retire).decisions()
    known = {"until": None, "evidence": {"retire_at": settings.retire_at}, "verb": "would have retired"}
    rows = [one.model_dump() | known for one in decisions if one.action == "retire"]
    rows.sort(key=itemgetter("step", "rubric"))
    return [row | {"applicable": row["passed"] + row["failed"]} for row in rows]
