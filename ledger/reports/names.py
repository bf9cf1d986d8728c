"""The rubrics, versions, judges and other names that a run knows, and the errors for those that it does not."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from ...schemas.errors import BadInput, suggest
from ..projections.views import live
from .figures import listed
from .scope import Scope

logger = logging.getLogger("rubricdb")

RUBRICS_NAMED_IN = (("rubrics", "id"), ("verdict_tallies", "rubric"))


def _names(scope: Scope, sources: Sequence[tuple[str, str]]) -> str:
    """SQL for the names in these (table, column) sources."""
    selects = (f"SELECT DISTINCT {column} AS name FROM {live(table, scope.known)}" for table, column in sources)
    return f"({' UNION '.join(selects)})"


def _is_known(scope: Scope, name: str, sources: Sequence[tuple[str, str]]) -> bool:
    return bool(scope.rows(f"FROM {_names(scope, sources)} WHERE name = $name", name=name))


def unknown_name(scope: Scope, kind: str, name: str, *sources: tuple[str, str]) -> BadInput:
    """The error for an unknown name, which suggests the nearest that the (table, column) sources hold."""
    today = replace(scope, known="run = $run")
    if scope.known != today.known and _is_known(today, name, sources):
        return BadInput(f"Run {scope.name!r} did not have {name!r} yet at step {scope.last_step}.")
    order = "NOT ends_with(name, '/' || $name), levenshtein(name[:100], $name[:100]), name"
    rows = scope.rows(f"FROM {_names(scope, sources)} WHERE name != $name ORDER BY {order} LIMIT 20", name=name)
    known = [row["name"] for row in rows]
    of_a_task = next((f" Did you mean {one!r}?" for one in known if one.endswith(f"/{name}")), "")
    return BadInput(f"Run {scope.name!r} has no {kind} {name!r}.{of_a_task or suggest(name, known)}")


def require_known(scope: Scope, kind: str, name: str, *sources: tuple[str, str]) -> None:
    if not _is_known(scope, name, sources):
        raise unknown_name(scope, kind, name, *sources)


def rubric_ids(scope: Scope) -> list[str]:
    names = _names(scope, [("verdict_tallies", "rubric"), ("rubric_decisions", "rubric")])
    return [row["name"] for row in scope.rows(f"FROM {names} ORDER BY name")]


def commonest(scope: Scope, kind: Literal["rubric", "task"], most: int = 500) -> list[str]:
    """The rubrics that were judged most, or the tasks that were played most, in order of their names."""
    table, count = ("rollouts", "count(*)") if kind == "task" else ("verdict_tallies", "sum(passed + failed)")
    top = (
        f"SELECT {kind} AS name FROM {live(table, scope.known)} GROUP BY ALL ORDER BY {count} DESC, name LIMIT {most:d}"
    )
    return [row["name"] for row in scope.rows(f"FROM ({top}) ORDER BY name")]


def rubric_versions(scope: Scope, where: str = "true") -> str:
    """SQL for each `rubric` and `version` that has a wording or a verdict, and whether it was `judged`."""
    return f"""(SELECT rubric, version, bool_or(judged) AS judged FROM (
        SELECT id AS rubric, version, false AS judged FROM {live("rubrics", scope.known)}
        UNION ALL SELECT rubric, version, true FROM {live("verdict_tallies", scope.known)}
    ) WHERE {where} GROUP BY ALL)"""


def versions_of(scope: Scope, rubric: str) -> dict[int, bool]:
    """A rubric's versions, oldest first, and whether each has a verdict."""
    rows = scope.rows(f"FROM {rubric_versions(scope, 'rubric = $rubric')} ORDER BY version", rubric=rubric)
    return {row["version"]: row["judged"] for row in rows}


def version_meant(scope: Scope, rubric: str, version: int | None, *, with_note: bool = False) -> int:
    """The version of a rubric that a report is about: the one named, else the newest, even if it has no verdicts.

    `with_note` logs a warning where that choice leaves the verdicts on older versions out.
    """
    versions = versions_of(scope, rubric)
    if not versions:
        raise unknown_name(scope, "rubric", rubric, *RUBRICS_NAMED_IN)
    if version is not None:
        if type(version) is not int or version not in versions:
            raise BadInput(
                f"The rubric {rubric!r} has no version {version!r}. It has: {', '.join(map(str, versions))}."
            )
        return version
    newest = max(versions)
    older = [str(number) for number, judged in versions.items() if judged and number != newest]
    if older and with_note:
        unjudged = "" if versions[newest] else ", which has no verdicts yet"
        logger.warning(
            f"This is version {newest} of {rubric!r}, the newest{unjudged}. "
            f"To see the verdicts on an older version, name it: {', '.join(older)}."
        )
    return newest


def known_judges(scope: Scope) -> list[str]:
    """The judges that gave a verdict, and those that the settings name."""
    rows = scope.rows(f"""
        SELECT DISTINCT judge FROM {live("verdict_tallies", scope.known)}
        UNION SELECT unnest(judges) FROM runs WHERE run = $run
        UNION SELECT unnest(judges) FROM settings_changes WHERE run = $run ORDER BY 1""")
    return [row["judge"] for row in rows]


def unknown_judge(scope: Scope, name: str, known: Sequence[str]) -> BadInput:
    listing = f" Its judges are: {listed(known, 20, 'the table verdict_tallies')}." if known else ""
    return BadInput(f"Run {scope.name!r} has no judge {name!r}.{suggest(name, known) or listing}")


def require_judge(scope: Scope, judge: str) -> None:
    known = known_judges(scope)
    if judge not in known:
        raise unknown_judge(scope, judge, known)
