"""A person's decisions on a rubric, as events. Each refuses what would make no sense."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...schemas.decisions import RubricDecided, SkillDecided
from ...schemas.errors import BadInput, suggest
from ...schemas.event import Event
from ...schemas.facts import Rubric
from ...schemas.pair import SKILL_SUFFIX, WORDING, Pair, pair_list
from ...schemas.validation import validated
from ...schemas.values import author_of, is_rule
from ..projections.pool import ADOPTED, version_reading_as
from ..reports.names import RUBRICS_NAMED_IN, require_known
from ..rules.pairs import add_pair, first_showing, plain, turn_pair
from ..rules.values import PoolRubric
from .transaction import EditTransaction, require_unrevised


def newest_version(edit: EditTransaction, id_: str) -> int:
    """The newest version of a rubric that anyone has used, or 0. A verdict can name one that has no wording."""
    version = edit.newest_versions.get(id_, 0)
    while (id_, version + 1) in edit.pool.wordings:
        version += 1
    rubric = edit.pool.rubrics.get(id_)
    return max(version, rubric.key[1]) if rubric else version


def pooled(edit: EditTransaction, id_: str) -> PoolRubric:
    """A rubric of the pool. In a run that no recipe drives, any rubric with a verdict is taken in."""
    rubric = edit.pool.rubrics.get(id_)
    version = 0 if edit.is_driven else newest_version(edit, id_)
    if version:
        rubric = edit.pool.adopt(id_, version)
    if rubric is None:
        require_known(edit.scope, "rubric", id_, *RUBRICS_NAMED_IN)
        raise BadInput(f"{id_!r} has never been in the pool of run {edit.scope.name!r}. Use rubric add.")
    return rubric


def active(edit: EditTransaction, id_: str) -> PoolRubric:
    rubric = pooled(edit, id_)
    if rubric.status == "retired":
        raise BadInput(f"{id_!r} is retired, by {author_of(rubric.status_by)}. Reinstate it first.")
    return rubric


def _adopting(edit: EditTransaction, events: list[Event]) -> list[Event]:
    """Marks decisions in an undriven run, whose rubrics no decision may have added."""
    if edit.is_driven:
        return events
    return [e.model_copy(update={"evidence": {ADOPTED: True}}) if isinstance(e, RubricDecided) else e for e in events]


def require_wording(id_: str, criterion: str | None) -> None:
    if not isinstance(id_, str) or not id_.strip() or id_ != id_.strip() or not id_.isprintable():
        raise BadInput(f"A rubric's id is printable text with no space at either end, and {id_!r:.80} is not.")
    if not isinstance(criterion, str) or not criterion.strip():
        raise BadInput(f"The rubric {id_!r} needs a criterion: what a judge should look for.")


def new_pair(id_: str, criterion: str | None, fields: Mapping[str, Any]) -> Pair:
    require_wording(id_, criterion)
    given = {name: value for name, value in fields.items() if value is not None}
    (pair,) = pair_list([validated(Pair, given | {"id": id_, "criterion": criterion}, "The rubric")], "The new rubric")
    return pair


def _version_for(edit: EditTransaction, wording: Rubric, after: int) -> int:
    """A version past `after` that reads so already, as one that `grade` recorded may, or else the next."""
    newest = newest_version(edit, wording.id)
    # Where no recipe drives, the newest version is the one in force.
    first = after + 1 if edit.is_driven else max(after + 1, newest)
    return version_reading_as(edit.pool, wording, range(first, newest + 1)) or newest + 1


def add(edit: EditTransaction, pair: Pair) -> list[Event]:
    require_wording(pair.id, pair.criterion)
    id_ = pair.full_id
    if id_ in edit.pool.rubrics or (newest_version(edit, id_) and not edit.is_driven):
        verb = "reinstate" if pooled(edit, id_).status == "retired" else "revise"
        raise BadInput(f"Run {edit.scope.name!r} already has the rubric {id_!r}. Use rubric {verb}, or another id.")
    if id_.endswith(SKILL_SUFFIX):
        raise BadInput(f"Only the skill of a rubric has an id that ends in {SKILL_SUFFIX}. Choose another.")
    if id_ in edit.pool.skills:
        raise BadInput(f"Run {edit.scope.name!r} has a skill named {id_!r}. Choose another id.")
    if pair.task is not None and pair.task not in edit.tasks:
        raise BadInput(f"Run {edit.scope.name!r} has no task {pair.task!r}.{suggest(pair.task, edit.tasks)}")
    if edit.settings and not edit.settings.judges:
        edit.note("The run has no judge, so nothing is judged on its rubrics.")
    version = _version_for(edit, pair.as_rubric(), after=0)
    return [*add_pair(pair, id_, edit.actor, None, {}, version), *first_showing(pair, edit.actor, None)]


def changed_fields(wording: Rubric, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: fields[name] for name in WORDING if name in fields and fields[name] != getattr(wording, name)}


def reworded(old: Rubric, fields: Mapping[str, Any]) -> Rubric:
    """A rubric's wording with these fields changed. The caller gives it its version."""
    if unknown := sorted(fields.keys() - set(WORDING)):
        raise BadInput(f"A rubric's {unknown[0]!r} cannot be revised. These can: {', '.join(WORDING)}.")
    changes = changed_fields(old, fields)
    if not changes:
        raise BadInput(f"Nothing about {old.id!r} would change. Give a new --criterion, --weight or other field.")
    if "criterion" in changes and not str(changes["criterion"]).strip():
        raise BadInput("A rubric's criterion cannot be blank.")
    validated(Pair, {"criterion": "Any."} | changes, "The rubric")
    return validated(Rubric, old.model_dump(exclude={"time"}) | changes, "The rubric")


def revise(
    edit: EditTransaction,
    id_: str,
    fields: Mapping[str, Any],
    tags: list[str] | None = None,
    if_version: int | None = None,
) -> list[Event]:
    old = active(edit, id_).wording
    require_unrevised(id_, old.version, if_version)
    wording = reworded(old, fields)
    version = _version_for(edit, wording, after=old.version)
    wording = wording.model_copy(update={"version": version, "actor": edit.actor, "tags": tags or old.tags})
    return _adopting(edit, [wording, RubricDecided(actor=edit.actor, rubric=id_, version=version, action="revise")])


def retire(edit: EditTransaction, id_: str) -> list[Event]:
    rubric = pooled(edit, id_)
    if rubric.status == "retired":
        raise BadInput(f"{id_!r} is already retired, by {author_of(rubric.status_by)}.")
    return _adopting(edit, turn_pair(edit.pool, id_, "retire", edit.actor, None))


def reinstate(edit: EditTransaction, id_: str) -> list[Event]:
    rubric = pooled(edit, id_)
    if rubric.status == "active":
        raise BadInput(f"{id_!r} is active, so there is nothing to reinstate.")
    twin = edit.active_twin(id_, rubric.wording.criterion) if rubric.wording.task is None else None
    if twin:
        edit.note(f"{twin} is active with the same criterion, so that behaviour now counts twice.")
    return _adopting(edit, turn_pair(edit.pool, id_, "reinstate", edit.actor, None))


def reinstate_all(edit: EditTransaction, ids: Sequence[str]) -> list[Event]:
    """Reinstates those of these rubrics that a rule still has retired."""
    wordings = [rubric.wording for rubric in edit.pool.rubrics.values() if rubric.status == "active"]
    holders = {(one.task, plain(one.criterion) or one.id): one.id for one in wordings}
    events: list[Event] = []
    for id_ in ids:
        rubric = edit.pool.rubrics.get(id_)
        if rubric is None or rubric.status == "active" or not is_rule(rubric.status_by):
            continue
        twin = holders.setdefault((rubric.wording.task, plain(rubric.wording.criterion) or id_), id_)
        if twin != id_:
            edit.note(f"{twin} has the same criterion as {id_}, so that behaviour now counts twice. Retire one.")
        events += turn_pair(edit.pool, id_, "reinstate", edit.actor, None)
    if any(isinstance(event, SkillDecided) for event in events):
        edit.note("Their skills come back hidden, and the next review shows those that the policy needs.")
    return events
