"""What the lifecycles share that add rubrics to single tasks while a step is open."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ....schemas.decisions import RubricDecided
from ....schemas.event import Event
from ....schemas.facts import Proposal, Rubric
from ....schemas.pair import Pair
from ..kinds import OpenStep, RunView
from ..needs import Decisions
from ..pairs import add_pair, id_from, plain, unused_id
from ..values import Group, Outcomes

_LONGEST_PREFIX = 900  # So that the id of a rubric stays within the limit on names.


def additions(
    view: RunView,
    step: OpenStep,
    offers: Iterable[tuple[Group, Proposal, Pair]],
    actor: str,
    cause: str,
    *,
    retired_may_return: bool,
) -> Decisions | None:
    """Adds the offered pairs to their tasks. It is idempotent: a criterion that a task has already is skipped."""
    tasks = set(step.tasks)
    criteria: dict[str | None, set[str]] = defaultdict(set)
    ever = () if retired_may_return else (rubric.wording for rubric in view.pool.rubrics.values())
    for rubric in (*ever, *step.wordings.values()):
        if rubric.task is None or rubric.task in tasks:
            criteria[rubric.task].add(plain(rubric.criterion))
    events: list[Event] = []
    taken: set[str] | None = None
    for group, proposal, pair in offers:
        text = plain(pair.criterion)
        if text in criteria[group.task] or text in criteria[None]:
            continue
        criteria[group.task].add(text)
        taken = taken or {id_ for id_, _ in view.pool.wordings}
        own = pair.model_copy(update={"task": group.task, "id": id_from(pair.title) or pair.id})
        id_ = unused_id(f"{group.task[:_LONGEST_PREFIX]}/{own.id}", taken)
        taken.add(id_)
        evidence = {"proposed_by": proposal.author, "group": group.id, "weight": pair.weight}
        events += add_pair(own, id_, actor, cause, evidence)
    return Decisions("propose", step.number, events) if events else None


def merged_by_task(step: OpenStep) -> list[Group]:
    """The step's groups, with those of one task merged under the id of the first."""
    merged: dict[str, Group] = {}
    for group in step.groups:
        first = merged.get(group.task)
        merged[group.task] = first._replace(rollouts=first.rollouts + group.rollouts) if first else group
    return list(merged.values())


def added_by(actor: str, view: RunView, step: OpenStep, group: Group) -> list[Rubric]:
    """Those of the group's rubrics that this rule added and that are still active, oldest first."""
    pooled = (view.pool.rubrics.get(rubric.id) for rubric in step.rubrics_of(group))
    active = {one.key for one in pooled if one and one.added_by == actor and one.status == "active"}
    return [rubric for rubric in step.rubrics_of(group) if (rubric.id, rubric.version) in active]


def counted(
    step: OpenStep, group: Group, rubric: Rubric, outcomes: Mapping[str, Outcomes], **fields: Any
) -> RubricDecided:
    """A decision on a rubric, with the counts of its outcomes in this group."""
    counts = Counter(outcomes.get(id_, {}).get((rubric.id, rubric.version)) for id_ in group.rollouts)
    return RubricDecided(
        rubric=rubric.id,
        version=rubric.version,
        first_step=step.number,
        passed=counts["pass"],
        failed=counts["fail"],
        not_applicable=counts["not_applicable"],
        errors=counts["error"],
        **fields,
    )
