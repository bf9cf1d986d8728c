"""One rubric or skill as it stands, read without folding the whole pool."""

from ...schemas.facts import Rubric
from ..rules.values import PoolRubric, PoolSkill
from .names import version_meant, versions_of
from .pool import events_about, folded_pool
from .scope import Scope


def rubric_standing(scope: Scope, id_: str) -> PoolRubric | None:
    """A rubric as an edit would find it. In a run that no recipe drives, any rubric with a verdict is in the pool."""
    pool = folded_pool(events_about(scope, id_))
    versions = {} if scope.run["driven"] else versions_of(scope, id_)
    return pool.adopt(id_, max(versions)) if versions else pool.rubrics.get(id_)


def skill_standing(scope: Scope, id_: str) -> PoolSkill | None:
    return folded_pool(events_about(scope, id_)).skills.get(id_)


def wording_of(scope: Scope, id_: str, version: int | None) -> Rubric:
    """A version of a rubric, by default the newest. It is blank where no wording was recorded."""
    version = version_meant(scope, id_, version)
    return folded_pool(events_about(scope, id_)).wordings.get((id_, version)) or Rubric(id=id_, version=version)
