"""ARISE's reviews, made again by its own rule from counts that the database gives."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from ....schemas.decisions import RubricDecided, SkillDecided
from ....schemas.event import Event
from ....schemas.facts import Rubric, Skill
from ....schemas.parts import AriseLifecycle
from ....schemas.values import is_rule
from ...projections.pool import POOL_EVENTS, PoolFold
from ...projections.views import OUTCOME_COUNTS, SHARED_RUBRICS, SUMS, TALLIED_AS, live
from ...reports.lifetimes import NO_CHANGE
from ...reports.pool import positioned_events
from ...reports.runs import Row
from ...reports.scope import Scope
from ...rules.lifecycles.review import Window, is_guided, review_pool
from ...rules.pairs import follow_rubric, skill_id
from ...rules.parts import Parts
from ...rules.values import PoolRubric, PoolSkill
from .scenario import Scenario

E = TypeVar("E", bound=Event)


class StepEnd(NamedTuple):
    """The end of a step: what had been read, and where its decisions stand among the events."""

    step: int
    branch: int
    basis: int
    commit: int

    def stamp(self, event: E) -> E:
        return event.model_copy(update={"step": self.step, "branch": self.branch, "basis": self.basis})


def is_review(event: Event) -> bool:
    """Whether a what-if makes this event anew. What a rule added or reworded stays as it was recorded."""
    if not isinstance(event, RubricDecided | SkillDecided) or event.rubric is None:
        return False
    return is_rule(event.actor) and event.action not in ("add", "revise")


def step_ends(scope: Scope) -> list[StepEnd]:
    rows = scope.rows(f"""
        SELECT step, branch, coalesce(basis, commit - 1) AS basis, commit FROM {live("steps", scope.known)}
        LEFT JOIN (SELECT commit, min(basis) AS basis FROM rubric_decisions WHERE run = $run GROUP BY commit)
        USING (commit) ORDER BY step""")
    return [StepEnd(**row) for row in rows]


def pool_events(scope: Scope, among: str | None) -> list[tuple[int, Event]]:
    """The changes to the pool that a what-if keeps, on the rubrics that the SQL `among` selects or on all."""
    wanted = {Rubric: f"id IN ({among})", RubricDecided: f"rubric IN ({among})"} if among else {}
    # Most reviews change nothing, and are not worth making events of.
    wanted[RubricDecided] = f"{wanted.get(RubricDecided, 'true')} AND action NOT IN {NO_CHANGE}"
    events = positioned_events(scope, POOL_EVENTS, lambda kind: wanted.get(kind, "true"))
    return [(commit, event) for commit, event in events if not is_review(event)]


def counts_by_window(scope: Scope, every: int, among: str | None, *, by_guidance: bool) -> dict[int, list[Row]]:
    """The verdict counts of each window of `every` steps, by its last step."""
    where = f"{scope.known} AND split = $split"
    wanted = f"rubric IN ({among})" if among else "true"
    shown = f"(SELECT id AS rollout, arm, skills FROM {live('rollouts', where)})"
    keys = f"(greatest(step, 1) + {every - 1:d}) // {every:d} * {every:d} AS step, rubric, version"
    query = f"SELECT {keys}, {SUMS} FROM {scope.tallies(where)} WHERE {wanted} GROUP BY ALL"
    if by_guidance:
        source = f"{scope.verdicts(where)} JOIN {shown} USING (rollout)"
        query = f"SELECT {keys}, arm, skills, {OUTCOME_COUNTS} FROM {source} WHERE {wanted} GROUP BY ALL"
    by_step = defaultdict(list)
    for row in scope.rows(query):
        by_step[row["step"]].append(row)
    return by_step


def window_of(counts: Iterable[Row], first_step: int) -> Window:
    window = Window(first_step)
    for row in counts:
        key = row["rubric"], row["version"]
        outcomes = {outcome: row[column] for outcome, column in TALLIED_AS.items()}
        window.outcomes[key].update(outcomes)
        if "arm" in row and not is_guided(row["rubric"], row["arm"], row["skills"] or ()):
            window.unguided[key].update(outcomes)
    return window


def assume_skill(pool: PoolFold, rubric: PoolRubric) -> None:
    """Gives a rubric a hidden skill, unless it has one."""
    if rubric.skill is None:
        rubric.skill = skill_id(f"pretended-{len(pool.skills)}")
        pool.skills[rubric.skill] = PoolSkill(Skill(id=rubric.skill, text="", rubric=rubric.key[0]))


def apply_review(pool: PoolFold, decision: RubricDecided, end: StepEnd) -> None:
    """Applies a decision to its rubric, and to the rubric's skill."""
    for event in (decision, *map(end.stamp, follow_rubric(pool, decision))):
        pool.apply(event, end.commit)


class _Rerun:
    """Folds a driven run's changes to the pool, and makes each window's review anew between them."""

    def __init__(self, scope: Scope, scenario: Scenario) -> None:
        self._scope = scope
        self._scenario = scenario
        self._pool = PoolFold()
        parts = [scenario.lifecycle, *map(scenario.at, scenario.recorded)]
        windows = {part.every if isinstance(part, AriseLifecycle) else 1 for part in parts}
        self._counts = counts_by_window(
            scope,
            windows.pop() if len(windows) == 1 else 1,
            SHARED_RUBRICS,
            by_guidance=any(getattr(part, "retire_on_unguided", False) for part in parts),
        )
        self._events = deque(pool_events(scope, SHARED_RUBRICS))

    def _take_events(self, last: int) -> None:
        while self._events and self._events[0][0] <= last:
            position, event = self._events.popleft()
            self._pool.apply(event, position)

    def _window(self, first: int, last: int) -> Window:
        counts = self._counts
        steps = range(first, last + 1) if last - first < len(counts) else [n for n in counts if first <= n <= last]
        return window_of((row for step in steps for row in counts.get(step, ())), first)

    def _review(self, end: StepEnd, settings: AriseLifecycle, first: int) -> Iterator[RubricDecided]:
        pool = self._pool
        recorded = self._scenario.recorded.get(end.step)
        self._take_events(end.basis)
        if self._scenario.assumes_skills:
            for rubric in pool.shared_rubrics():
                assume_skill(pool, rubric)
        use = Parts(recorded).use_of_skills if recorded and not self._scenario.assumes_skills else "shown"
        made = review_pool(pool, self._window(first, end.step), settings, use)
        self._take_events(end.commit - 1)
        for decision in map(end.stamp, made):
            if not pool.is_overridden(decision):
                apply_review(pool, decision, end)
                yield decision

    def decisions(self) -> Iterator[RubricDecided]:
        open_from = 1  # The first step that the next window may hold.
        for end in step_ends(self._scope):
            step = end.step
            settings = self._scenario.at(step)
            if not isinstance(settings, AriseLifecycle):
                open_from = step + 1
            elif step % settings.every:
                open_from = max(open_from, step + 2 - settings.every)
            else:
                yield from self._review(end, settings, max(open_from, step + 1 - settings.every))
                open_from = step + 1


def decide_from_counts(scope: Scope, scenario: Scenario) -> Iterator[RubricDecided]:
    return _Rerun(scope, scenario).decisions()
