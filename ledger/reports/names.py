"""Names."""

from collections.abc import Sequence
from dataclasses import replace

from ...schemas.errors import BadInput, suggest
from ..projections.views import live
from .scope import Scope

RUBRICS_NAMED_IN = (("rubrics", "id"), ("verdict_tallies", "rubric"))


def _names(scope: Scope, sources: Sequence[tuple[str, str]]) -> str:
    selects = (f"SELECT DISTINCT {column} AS name FROM {live(table, scope.known)}" for table, column in sources)
    return f"({' UNION '.join(selects)})"


def unknown_name(scope: Scope, kind: str, name: str, *sources: tuple[str, str]) -> BadInput:
    """Suggests the nearest that the (table, column) sources hold."""
    if scope.known != "run = $run" and scope.rows(
        f"FROM {_names(replace(scope, known='run = $run'), sources)} WHERE name = $name", name=name
    ):
        return BadInput(f"Run {scope.name!r} did not have {name!r} yet at step {scope.last_step}.")
    order = "NOT ends_with(name, '/' || $name), levenshtein(name[:100], $name[:100]), name"
    rows = scope.rows(f"FROM {_names(scope, sources)} WHERE name != $name ORDER BY {order} LIMIT 20", name=name)
    known = [row["name"] for row in rows]
    of_a_task = next((f" Did you mean {one!r}?" for one in known if one.endswith(f"/{name}")), "")
    return BadInput(f"Run {scope.name!r} has no {kind} {name!r}.{of_a_task or suggest(name, known)}")


def require_known(scope: Scope, kind: str, name: str, *sources: tuple[str, str]) -> None:
    if not scope.rows(f"FROM {_names(scope, sources)} WHERE name = $name", name=name):
        raise unknown_name(scope, kind, name, *sources)


def rubric_ids(scope: Scope) -> list[str]:
    names = _names(scope, [("verdict_tallies", "rubric"), ("rubric_decisions", "rubric")])
    return [row["name"] for row in scope.rows(f"FROM {names} ORDER BY name")]


def known_judges(scope: Scope) -> list[str]:
    """Those of the settings too, which may not have judged yet."""
    named = (f"SELECT unnest(judges) FROM {table} WHERE run = $run" for table in ("runs", "settings_changes"))
    query = (
        f"SELECT DISTINCT judge FROM {live('verdict_tallies', scope.known)} UNION {' UNION '.join(named)} ORDER BY 1"
    )
    return [row["judge"] for row in scope.rows(query)]


def unknown_judge(scope: Scope, name: str, known: Sequence[str]) -> BadInput:
    listing = f" Its judges are: {', '.join(known[:20])}." if known else ""
    return BadInput(f"Run {scope.name!r} has no judge {name!r}.{suggest(name, known) or listing}")
