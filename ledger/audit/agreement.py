"""How often two judges agree, on the passes and fails that both gave. Distrust plays no part."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

from ...schemas.errors import BadInput
from ...schemas.values import is_person
from ..projections.views import standing_verdicts
from ..reports.figures import cohens_kappa, counted
from ..reports.names import known_judges, rubric_versions, unknown_judge
from ..reports.runs import Row
from ..reports.scope import Scope
from .results import Agreement, AgreementFigures, GroupAgreement

logger = logging.getLogger("rubricdb")

_ANY_PERSON = "human"
_GROUPINGS = {"rubric": ("rubric", "version"), "step": ("step",)}
_CELLS = [(first, second) for first in ("pass", "fail") for second in ("pass", "fail")]


def _names(scope: Scope, known: Sequence[str], name: str, other: str) -> list[str]:
    """The judges that `name` stands for."""
    names = [one for one in known if one == name or (name == _ANY_PERSON and is_person(one) and one != other)]
    if not names:
        raise unknown_judge(scope, name, known)
    return names


def revised_rubrics(scope: Scope) -> str:
    """SQL for each `rubric` that has been revised, and its `newest` version."""
    return f"(SELECT rubric, max(version) AS newest FROM {rubric_versions(scope, 'version > 1')} GROUP BY rubric)"


def _tallies(scope: Scope, first: str, second: str, columns: Sequence[str]) -> list[Row]:
    """Counts the pairs of each judge's latest verdict, by `columns`, outcomes and `outdated` version."""
    if first == second:
        raise BadInput(f"Name two different judges, and not {first!r} twice.")
    known = known_judges(scope)

    def latest(side: str) -> str:
        return f"""(SELECT rollout, rubric, version, step, outcome, reason
        FROM {standing_verdicts(f"{scope.in_split} AND list_contains(${side}, judge) AND outcome != 'error'")}
        QUALIFY 1 = row_number() OVER (PARTITION BY rollout, rubric, version ORDER BY commit DESC, row DESC))"""

    keys = ", ".join([*columns, "outdated"])
    return scope.rows(
        f"""SELECT {"".join(f"{name}, " for name in columns)} version < coalesce(newest, 1) AS outdated,
            a.outcome AS first, b.outcome AS second, count(*) AS n,
            list(struct_pack(step, rollout, rubric, version, first := a.outcome, second := b.outcome,
                first_reason := a.reason, second_reason := b.reason)) FILTER (a.outcome != b.outcome) AS differing
        FROM {latest("first")} a JOIN {latest("second")} b USING (step, rollout, rubric, version)
        LEFT JOIN {revised_rubrics(scope)} USING (rubric)
        WHERE a.outcome != 'not_applicable' AND b.outcome != 'not_applicable' GROUP BY {keys}, a.outcome, b.outcome""",
        first=_names(scope, known, first, second),
        second=_names(scope, known, second, first),
    )


def _on_newest_versions(rows: Sequence[Row]) -> tuple[list[Row], list[str]]:
    """The tallies on each rubric's newest version, and a note if that leaves any out."""
    left_out = sum(row["n"] for row in rows if row["outdated"])
    note = (
        f"This leaves out {counted(left_out, 'pair')} of verdicts on older versions of rubrics. "
        "Agreement by rubric has a row for each version."
    )
    return [row for row in rows if not row["outdated"]], [note] if left_out else []


def _figures(rows: Sequence[Row]) -> AgreementFigures:
    confusion = {
        f"{first}_{second}": sum(row["n"] for row in rows if (row["first"], row["second"]) == (first, second))
        for first, second in _CELLS
    }
    pairs = sum(confusion.values())
    differing = (one for row in rows for one in row["differing"] or ())
    return {
        "pairs": pairs,
        "agreement": (confusion["pass_pass"] + confusion["fail_fail"]) / pairs if pairs else None,
        "kappa": cohens_kappa(*confusion.values()),
        "confusion": confusion,
        "disagreements": sorted(differing, key=lambda one: (one["step"], one["rollout"], one["rubric"])),
    }


def agreement(scope: Scope, first: str, second: str) -> Agreement:
    """The agreement of two judges, on the newest version of each rubric."""
    rows, notes = _on_newest_versions(_tallies(scope, first, second, ()))
    return {"judges": [first, second], **_figures(rows), "notes": notes}


def agreement_by(scope: Scope, by: str, first: str, second: str) -> list[GroupAgreement]:
    """The agreement on each version of each rubric, or in each step on the newest versions."""
    if by not in _GROUPINGS:
        raise BadInput(f"Agreement cannot be grouped by {by!r}. Choose from {', '.join(_GROUPINGS)}.")
    columns = _GROUPINGS[by]
    rows = _tallies(scope, first, second, columns)
    if "version" not in columns:
        rows, notes = _on_newest_versions(rows)
        for note in notes:
            logger.warning(note)
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in columns)].append(row)
    return [
        cast(GroupAgreement, dict(zip(columns, key, strict=True)) | _figures(groups[key])) for key in sorted(groups)
    ]
