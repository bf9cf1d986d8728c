"""How often two judges agree, on the passes and fails that both gave. Distrust plays no part."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from ...schemas.errors import BadInput
from ...schemas.values import is_person
from ..projections.views import live
from ..reports.figures import cohens_kappa
from ..reports.names import known_judges, unknown_judge
from ..reports.runs import Row
from ..reports.scope import Scope

_ANY_PERSON = "human"
_GROUPINGS = {"rubric": ("rubric", "version"), "step": ("step",)}
_CELLS = [(first, second) for first in ("pass", "fail") for second in ("pass", "fail")]


def _names(scope: Scope, known: Sequence[str], name: str, other: str) -> list[str]:
    names = [one for one in known if one == name or (name == _ANY_PERSON and is_person(one) and one != other)]
    if not names:
        raise unknown_judge(scope, name, known)
    return names


def _tallies(scope: Scope, first: str, second: str, columns: Sequence[str]) -> list[Row]:
    """Each judge's latest that is no error. One row for each key and pair of outcomes."""
    if first == second:
        raise BadInput(f"Name two different judges, and not {first!r} twice.")
    known = known_judges(scope)
    latest = (
        f"""(SELECT rollout, rubric, version, step, outcome, reason
        FROM {live("verdicts", f"{scope.in_split} AND list_contains(${side}, judge) AND outcome != 'error'")}
        QUALIFY 1 = row_number() OVER (PARTITION BY rollout, rubric, version ORDER BY commit DESC, row DESC))"""
        for side in ("first", "second")
    )
    return scope.rows(
        f"""SELECT {"".join(f"{name}, " for name in columns)} a.outcome AS first, b.outcome AS second, count(*) AS n,
            list(struct_pack(step, rollout, rubric, version, first := a.outcome, second := b.outcome,
                first_reason := a.reason, second_reason := b.reason)) FILTER (a.outcome != b.outcome) AS differing
        FROM {next(latest)} a JOIN {next(latest)} b USING (step, rollout, rubric, version)
        WHERE a.outcome != 'not_applicable' AND b.outcome != 'not_applicable'
        GROUP BY {"".join(f"{name}, " for name in columns)} a.outcome, b.outcome""",
        first=_names(scope, known, first, second),
        second=_names(scope, known, second, first),
    )


def _figures(rows: Sequence[Row]) -> Row:
    counts = Counter({(row["first"], row["second"]): row["n"] for row in rows})
    cells, pairs = [counts[cell] for cell in _CELLS], counts.total()
    differing = (one for row in rows for one in row["differing"] or ())
    return {
        "pairs": pairs,
        "agreement": (cells[0] + cells[3]) / pairs if pairs else None,
        "kappa": cohens_kappa(*cells),
        "confusion": {"_".join(cell): counts[cell] for cell in _CELLS},
        "disagreements": sorted(differing, key=lambda one: (one["step"], one["rollout"], one["rubric"])),
    }


def agreement(scope: Scope, first: str, second: str) -> Row:
    return {"judges": [first, second], **_figures(_tallies(scope, first, second, ()))}


def agreement_by(scope: Scope, by: str, first: str, second: str) -> list[Row]:
    if by not in _GROUPINGS:
        raise BadInput(f"Agreement cannot be grouped by {by!r}. Choose from {', '.join(_GROUPINGS)}.")
    columns = _GROUPINGS[by]
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in _tallies(scope, first, second, columns):
        groups[tuple(row[name] for name in columns)].append(row)
    return [dict(zip(columns, key, strict=True)) | _figures(groups[key]) for key in sorted(groups)]
