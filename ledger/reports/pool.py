"""Reads a run's events back from the database, and folds them into its pool of rubrics and skills."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...schemas.decisions import RubricDecided, SkillDecided, TrustDecided
from ...schemas.event import Event
from ...schemas.facts import Rubric, Skill
from ...schemas.pair import SKILL_SUFFIX
from ..log.blocks import from_row
from ..projections.pool import POOL_EVENTS, PoolFold
from ..projections.views import live, person
from ..rules.counting import distrusted_judges
from ..rules.pairs import skill_id
from .scope import Scope

E = TypeVar("E", bound=Event)


def positioned_events(
    scope: Scope, event_types: Sequence[type[E]], where: Callable[[Any], str] = lambda kind: "true", **parameters: Any
) -> list[tuple[int, E]]:
    """The live events of these types, oldest first, each with its commit. `where` gives each type's SQL condition."""
    found: list[tuple[int, int, E]] = []
    for event_type in event_types:
        source = live(event_type.table, f"{scope.known} AND {where(event_type)}")
        rows = scope.rows(f"FROM {source}", **parameters)
        found += ((row["commit"], row["row"], from_row(event_type, row)) for row in rows)
    return [(commit, event) for commit, _, event in sorted(found, key=lambda item: item[:2])]


def events_about(scope: Scope, *subjects: str) -> list[tuple[int, Event]]:
    """The pool's events on these rubrics or skills, and on the other half of each pair.

    A person's decision on either half can override a rule's on the other.
    """
    ids = [half for id_ in subjects for half in (id_, skill_id(id_), id_.removesuffix(SKILL_SUFFIX))]
    columns = {Rubric: "id", Skill: "id", RubricDecided: "rubric", SkillDecided: "skill"}
    return positioned_events(scope, POOL_EVENTS, lambda kind: f"{columns[kind]} IN (SELECT unnest($ids))", ids=ids)


def folded_pool(events: Sequence[tuple[int, Event]]) -> PoolFold:
    pool = PoolFold()
    for commit, event in events:
        pool.apply(event, commit)
    return pool


def pool_of(scope: Scope) -> PoolFold:
    return folded_pool(positioned_events(scope, POOL_EVENTS))


def skills_pool(scope: Scope) -> PoolFold:
    """The pool less its rubrics, of which a run can have very many. People's decisions on them bear on their skills."""
    kinds = [Skill, SkillDecided, RubricDecided]
    return folded_pool(
        positioned_events(scope, kinds, lambda kind: person("actor") if kind is RubricDecided else "true")
    )


def rubric_wordings(scope: Scope) -> dict[tuple[str, int], Rubric]:
    return {(one.id, one.version): one for _, one in positioned_events(scope, [Rubric])}


def trust_decisions(scope: Scope) -> list[TrustDecided]:
    return [decision for _, decision in positioned_events(scope, [TrustDecided])]


def distrusted_steps(scope: Scope) -> list[tuple[str, int]]:
    """Each judge and step that has verdicts, where the judge is distrusted on that step."""
    trust = trust_decisions(scope)
    if not trust:
        return []
    rows = scope.rows(f"SELECT DISTINCT judge, step FROM {live('verdict_tallies', scope.known)}")
    return [(row["judge"], row["step"]) for row in rows if row["judge"] in distrusted_judges(trust, row["step"])]


def edited_subjects(scope: Scope) -> list[str]:
    """The rubrics and skills that a person has decided on."""
    by_people = f"{scope.known} AND {person('actor')}"
    query = f"""SELECT rubric AS id FROM rubric_decisions WHERE {by_people}
        UNION SELECT skill FROM skill_decisions WHERE {by_people}"""
    return [row["id"] for row in scope.rows(query)]


def overridden_decisions(scope: Scope) -> set[tuple[int, str]]:
    """The commit and subject of each rule's decision that a person has overridden."""
    edited = edited_subjects(scope)
    return folded_pool(events_about(scope, *edited)).overridden if edited else set()
