"""A what-if as rubrics' lives: those that were recorded, beside those that would have been."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...reports.lifetimes import NO_CHANGE, PoolChange, pool_changes, with_other_reviews
from ...reports.scope import Scope
from ..results import WhatIf, WhatIfRow
from . import what_if

_MOST_RUBRICS = 40


class Side(NamedTuple):
    changes: list[PoolChange]  # Of the rubrics that are drawn.
    retirements: int  # Of all.


class Lives(NamedTuple):
    """`drawn` are as many of the `reviewed` rubrics as a chart has room for, first those that differ."""

    result: WhatIf
    differences: list[WhatIfRow]  # Where the run recorded no review, every one that would change something.
    reviewed: int
    drawn: list[str]
    recorded: Side
    would_be: Side


def _side(changes: list[PoolChange], drawn: set[str]) -> Side:
    return Side([row for row in changes if row["rubric"] in drawn], sum(row["action"] == "retire" for row in changes))


def lives(scope: Scope, changes: Mapping[str, Any]) -> Lives:
    result = what_if(scope, changes, None)
    acts = [row for row in result["decisions"] if row["action"] not in NO_CHANGE]
    differences = result["differences"] if result["recorded_decisions"] else acts
    differing = {row["rubric"] for row in differences}
    decided = {row["rubric"] for row in result["decisions"]}
    recorded = pool_changes(scope)
    reviewed = [id_ for id_ in dict.fromkeys(row["rubric"] for row in recorded) if id_ in decided]
    drawn = set(sorted(reviewed, key=lambda id_: id_ not in differing)[:_MOST_RUBRICS])
    reviews = [
        PoolChange(step=row["step"], rubric=row["rubric"], action=row["action"] or "keep", actor=None) for row in acts
    ]
    return Lives(
        result,
        differences,
        len(reviewed),
        [id_ for id_ in reviewed if id_ in drawn],
        _side(recorded, drawn),
        _side(with_other_reviews(recorded, reviews), drawn),
    )
