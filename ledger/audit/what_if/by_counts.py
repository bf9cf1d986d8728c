"""ARISE's reviews, made again by its own rule from counts that the database gives."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from ....schemas.decisions import RubricDecided, SkillDecided
from ....schemas.errors import BadInput
from ....schemas.event import Event
from ....schemas.facts import Skill
from ....schemas.parts import AriseLifecycle
from ....schemas.values import is_rule
from ...projections.pool import POOL_EVENTS, PoolFold
from ...projections.views import OUTCOME_COUNTS, SUMS, live
from ...reports.pool import positioned_events
from ...reports.runs import Row
from ...reports.scope import Scope
from ...rules.lifecycles.review import Window, is_guided, review_pool
from ...rules.pairs import follow_rubric, skill_id
from ...rules.parts import Parts
from ...rules.values import PoolSkill
from .scenario import Scenario

E = TypeVar("E", bound=Event)
MAX_WINDOWS = 100_000
MAX_DECISIONS = 300_000
_COLUMNS = {"pass": "passed", "fail": "failed", "not_applicable": "not_applicable", "error": "errors"}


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


def _counts(scope: Scope, every: int, *, by_guidance: bool) -> dict[int, list[Row]]:
    """The verdict counts of each window of `every` steps, by its last step."""
    where = f"{scope.known} AND split = $split"
    shown = f"(SELECT id AS rollout, arm, skills FROM {live('rollouts', where)})"
    keys = f"(greatest(step, 1) + {every - 1:d}) // {every:d} * {every:d} AS step, rubric, version"
    query = f"SELECT {keys}, {SUMS} FROM {scope.tallies(where)} GROUP BY ALL"
    if by_guidance:
        source = f"{scope.verdicts(where)} JOIN {shown} USING (rollout)"
        query = f"SELECT {keys}, arm, skills, {OUTCOME_COUNTS} FROM {source} GROUP BY ALL"
    by_step = defaultdict(list)
    for row in scope.rows(query):
        by_step[row["step"]].append(row)
    return by_step


class _Rerun:
    """Folds the recorded changes to the pool, and makes each window's review anew between them."""

    def __init__(self, scope: Scope, scenario: Scenario) -> None:
        self._scope = scope
        self._scenario = scenario
        self._pool = PoolFold()
        parts = [scenario.lifecycle, *map(scenario.at, scenario.recorded)]
        windows = {part.every if isinstance(part, AriseLifecycle) else 1 for part in parts}
        self._counts = _counts(
            scope,
            windows.pop() if len(windows) == 1 else 1,
            by_guidance=any(getattr(part, "retire_on_unguided", False) for part in parts),
        )
        events = [(commit, event) for commit, event in positioned_events(scope, POOL_EVENTS) if not is_review(event)]
        # With no driver there are no commits that end a step, so a person's decision goes after its step's review.
        self._events = deque(events if scope.run["driven"] else ((2 * event.step + 1, event) for _, event in events))
        self._first_judged: deque[tuple[int, str, int]] = deque()

    def _undriven_step_ends(self) -> list[StepEnd]:
        """The ends of the windows of a run with no driver. Each rubric joins with its first verdict, counted or not."""
        if not isinstance(self._scenario.lifecycle, AriseLifecycle):
            return []
        every = self._scenario.lifecycle.every
        scope = self._scope
        source = live("verdict_tallies", f"{scope.known} AND split = $split")
        rows = scope.rows(f"SELECT greatest(min(step), 1), rubric, version FROM {source} GROUP BY ALL ORDER BY ALL")
        self._first_judged = deque((*row.values(),) for row in rows)
        first = math.ceil(self._first_judged[0][0] / every) * every if rows else every
        steps = range(first, scope.last_step + 1, every)
        if len(steps) > MAX_WINDOWS:
            raise BadInput(
                f"That makes {len(steps):,} windows, and the limit is {MAX_WINDOWS:,}. Raise lifecycle.every."
            )
        self._events = deque(sorted(self._events, key=lambda item: item[0]))
        return [StepEnd(step, 0, 2 * step, 2 * step) for step in steps]

    def _take_events(self, last: int) -> None:
        while self._events and self._events[0][0] <= last:
            position, event = self._events.popleft()
            self._pool.apply(event, position)

    def _join(self, step: int) -> None:
        """Adds the rubrics that were first judged by this step, and the skills that the scenario assumes."""
        pool = self._pool
        while self._first_judged and self._first_judged[0][0] <= step:
            _, id_, version = self._first_judged.popleft()
            rubric = pool.adopt(id_, version)
            # No task of its own, since here every rubric is reviewed.
            rubric.wording = rubric.wording.model_copy(update={"version": max(version, rubric.key[1]), "task": None})
        for rubric in pool.shared_rubrics() if self._scenario.assumes_skills else ():
            if rubric.skill is None:
                rubric.skill = skill_id(f"pretended-{len(pool.skills)}")
                pool.skills[rubric.skill] = PoolSkill(Skill(id=rubric.skill, text="", rubric=rubric.key[0]))

    def _window(self, first: int, last: int) -> Window:
        window = Window(first)
        counts = self._counts
        steps = range(first, last + 1) if last - first < len(counts) else [n for n in counts if first <= n <= last]
        for row in (row for step in steps for row in counts.get(step, ())):
            key = row["rubric"], row["version"]
            outcomes = {outcome: row[column] for outcome, column in _COLUMNS.items()}
            window.outcomes[key].update(outcomes)
            if "arm" in row and not is_guided(row["rubric"], row["arm"], row["skills"] or ()):
                window.unguided[key].update(outcomes)
        return window

    def _review(self, end: StepEnd, settings: AriseLifecycle, first: int) -> Iterator[RubricDecided]:
        pool = self._pool
        recorded = self._scenario.recorded.get(end.step)
        self._take_events(end.basis)
        self._join(end.step)
        use = Parts(recorded).use_of_skills if recorded and not self._scenario.assumes_skills else "shown"
        made = review_pool(pool, self._window(first, end.step), settings, use)
        self._take_events(end.commit - 1)
        for decision in map(end.stamp, made):
            if not pool.is_overridden(decision):
                for event in (decision, *map(end.stamp, follow_rubric(pool, decision))):
                    pool.apply(event, end.commit)
                yield decision

    def decisions(self) -> list[RubricDecided]:
        ends = step_ends(self._scope) if self._scope.run["driven"] else self._undriven_step_ends()
        made: list[RubricDecided] = []
        open_from = 1  # The first step that the next window may hold.
        for end in ends:
            step = end.step
            settings = self._scenario.at(step)
            if not isinstance(settings, AriseLifecycle):
                open_from = step + 1
            elif step % settings.every:
                open_from = max(open_from, step + 2 - settings.every)
            else:
                made += self._review(end, settings, max(open_from, step + 1 - settings.every))
                open_from = step + 1
            if len(made) > MAX_DECISIONS:
                raise BadInput(
                    f"That makes over {MAX_DECISIONS:,} decisions, which is the limit. Raise lifecycle.every."
                )
        return made


def decide_from_counts(scope: Scope, scenario: Scenario) -> list[RubricDecided]:
    return _Rerun(scope, scenario).decisions()
