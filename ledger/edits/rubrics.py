"""A person's decisions on a rubric, as events. Each refuses what would make no sense."""

from collections.abc import Mapping
from typing import Any

from ...schemas.decisions import RubricDecided
from ...schemas.errors import BadInput, suggest
from ...schemas.event import Event
from ...schemas.facts import Rubric
from ...schemas.pair import SKILL_SUFFIX, WORDING, Pair, pair_list
from ...schemas.validation import validated
from ...schemas.values import author_of
from ..projections.pool import ADOPTED
from ..projections.views import live
from ..reports.names import RUBRICS_NAMED_IN, require_known
from ..rules.pairs import add_pair, first_showing, turn_pair
from ..rules.values import PoolRubric
from .transaction import Desk


def newest_version(desk: Desk, id_: str) -> int:
    """0 if there is none. Verdicts from outside can name a version that has no wording."""
    version = desk.judged_versions.get(id_, 0)
    while (id_, version + 1) in desk.pool.wordings:
        version += 1
    return max(version, rubric.key[1]) if (rubric := desk.pool.rubrics.get(id_)) else version


def pooled(desk: Desk, id_: str) -> PoolRubric:
    rubric = desk.pool.rubrics.get(id_)
    if not desk.scope.run["driven"] and (version := newest_version(desk, id_)):
        rubric = desk.pool.adopt(id_, version)
    if rubric is None:
        require_known(desk.scope, "rubric", id_, *RUBRICS_NAMED_IN)
        raise BadInput(f"{id_!r} has never been in the pool of run {desk.scope.name!r}. Use rubric add.")
    return rubric


def active(desk: Desk, id_: str) -> PoolRubric:
    if (rubric := pooled(desk, id_)).status == "retired":
        raise BadInput(f"{id_!r} is retired, by {author_of(rubric.status_by)}. Reinstate it first.")
    return rubric


def _adopting(desk: Desk, events: list[Event]) -> list[Event]:
    if desk.scope.run["driven"]:
        return events
    return [e.model_copy(update={"evidence": {ADOPTED: True}}) if isinstance(e, RubricDecided) else e for e in events]


def _require_wording(id_: str, criterion: str | None) -> None:
    if not isinstance(id_, str) or not id_.strip() or id_ != id_.strip() or not id_.isprintable():
        raise BadInput(f"A rubric's id is printable text with no space at either end, and {id_!r:.80} is not.")
    if not isinstance(criterion, str) or not criterion.strip():
        raise BadInput(f"The rubric {id_!r} needs a criterion: what a judge should look for.")


def new_pair(id_: str, criterion: str | None, fields: Mapping[str, Any]) -> Pair:
    _require_wording(id_, criterion)
    given = {name: value for name, value in fields.items() if value is not None}
    (pair,) = pair_list([validated(Pair, given | {"id": id_, "criterion": criterion}, "The rubric")], "The new rubric")
    return pair


def add(desk: Desk, pair: Pair) -> list[Event]:
    _require_wording(pair.id, pair.criterion)
    id_, version = pair.full_id, newest_version(desk, pair.full_id)
    if id_ in desk.pool.rubrics or (version and not desk.scope.run["driven"]):
        verb = "reinstate" if pooled(desk, id_).status == "retired" else "revise"
        raise BadInput(f"Run {desk.scope.name!r} already has the rubric {id_!r}. Use rubric {verb}, or another id.")
    if id_.endswith(SKILL_SUFFIX):
        raise BadInput(f"Only the skill of a rubric has an id that ends in {SKILL_SUFFIX}. Choose another.")
    if id_ in desk.pool.skills:
        raise BadInput(f"Run {desk.scope.name!r} has a skill named {id_!r}. Choose another id.")
    if pair.task is not None and pair.task not in desk.tasks:
        raise BadInput(f"Run {desk.scope.name!r} has no task {pair.task!r}.{suggest(pair.task, desk.tasks)}")
    if desk.settings and not desk.settings.judges:
        desk.note("The run has no judge, so nothing is judged on its rubrics.")
    return [*add_pair(pair, id_, desk.actor, None, {}, version + 1), *first_showing(pair, desk.actor, None)]


def changed_fields(wording: Rubric, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in WORDING if name in fields and fields[name] != getattr(wording, name)}


def revise(desk: Desk, id_: str, fields: Mapping[str, Any], tags: list[str] | None = None) -> list[Event]:
    old = active(desk, id_).wording
    if unknown := sorted(fields.keys() - set(WORDING)):
        raise BadInput(f"A rubric's {unknown[0]!r} cannot be revised. These can: {', '.join(WORDING)}.")
    if not (changes := changed_fields(old, fields)):
        raise BadInput(f"Nothing about {id_!r} would change. Give a new --criterion, --weight or other field.")
    if "criterion" in changes and not str(changes["criterion"]).strip():
        raise BadInput("A rubric's criterion cannot be blank.")
    validated(Pair, {"criterion": "Any."} | changes, "The rubric")
    version = newest_version(desk, id_) + 1
    kept = old.model_dump(exclude={"time"}) | {"version": version, "actor": desk.actor, "tags": tags or old.tags}
    wording = validated(Rubric, kept | changes, "The rubric")
    return _adopting(desk, [wording, RubricDecided(actor=desk.actor, rubric=id_, version=version, action="revise")])


def retire(desk: Desk, id_: str) -> list[Event]:
    if (rubric := pooled(desk, id_)).status == "retired":
        raise BadInput(f"{id_!r} is already retired, by {author_of(rubric.status_by)}.")
    return _adopting(desk, turn_pair(desk.pool, id_, "retire", desk.actor, None))


def reinstate(desk: Desk, id_: str) -> list[Event]:
    if (rubric := pooled(desk, id_)).status == "active":
        raise BadInput(f"{id_!r} is active, so there is nothing to reinstate.")
    twins = desk.rows(
        f"""SELECT arg_max(rubric, commit) AS id FROM {live("rubric_decisions", desk.scope.known)}
        WHERE rubric != $id AND action IN ('add', 'retire', 'reinstate') AND rubric IN (
            SELECT id FROM rubrics WHERE run = $run AND criterion = $criterion AND criterion != '' AND task IS NULL)
        GROUP BY rubric HAVING arg_max(action, (commit, row)) != 'retire'""",
        id=id_,
        criterion=rubric.wording.criterion if rubric.wording.task is None else "",
    )
    if twins:
        desk.note(f"{twins[0]['id']} is active with the same criterion, so that behaviour now counts twice.")
    return _adopting(desk, turn_pair(desk.pool, id_, "reinstate", desk.actor, None))
