"""ARISE's reviews of a recorded or imported run, which has no pool: each rubric joins with its first verdict.

Such a run may have tens of thousands of rubrics, each judged in a step or two. So the work follows the verdicts: only
the windows in which something happened are visited, and in each only the rubrics that were judged.
"""

from collections import defaultdict, deque
from collections.abc import Iterator

from ....schemas.decisions import RubricDecided
from ....schemas.parts import AriseLifecycle
from ...projections.pool import PoolFold
from ...projections.views import live
from ...reports.lifetimes import NO_CHANGE
from ...reports.scope import Scope
from ...rules.lifecycles.review import TOO_FEW, Window, review_active, review_watched, staying, watched
from ...rules.values import PoolRubric, RubricKey
from ..results import WhatIfRow
from .by_counts import StepEnd, apply_review, assume_skill, counts_by_window, pool_events, window_of

MOST_IDLE_REVIEWS = 300_000


class IdleReviews:
    """The reviews of rubrics with no verdict in the window. They change nothing, so past a cap are only counted."""

    def __init__(self, scope: Scope, every: int) -> None:
        self._first_step = scope.steps[0] if scope.steps else 0
        self._every = every
        self._stretches: list[tuple[range, list[tuple[str, int, str]]]] = []
        self.count = 0

    def add(self, first: int, last: int, count: int, rubrics: Iterator[PoolRubric]) -> None:
        """Notes `count` idle rubrics in each window that ends from step `first` to `last`."""
        steps = range(_window_end(max(first, self._first_step), self._every), last + 1, self._every)
        self.count += count * len(steps)
        if count and steps and self.are_listed:
            actions = [(*rubric.key, "keep" if rubric.status == "active" else "watch") for rubric in rubrics]
            self._stretches.append((steps, actions))

    @property
    def are_listed(self) -> bool:
        return self.count <= MOST_IDLE_REVIEWS

    def rows(self) -> list[WhatIfRow]:
        return [
            {
                "step": step,
                "cause": TOO_FEW,
                "rubric": rubric,
                "version": version,
                "action": action,
                "first_step": step + 1 - self._every,
                "passed": 0,
                "applicable": 0,
                "recorded": None,
                "estimate": False,
            }
            for steps, actions in (self._stretches if self.are_listed else ())
            for step in steps
            for rubric, version, action in actions
        ]


def _window_end(step: int, every: int) -> int:
    return (max(step, 1) + every - 1) // every * every


class UndrivenRerun:
    """Reviews the rubrics that the SQL `among` selects, or all. `idle` is complete once `decisions` is exhausted."""

    def __init__(self, scope: Scope, settings: AriseLifecycle, among: str | None = None) -> None:
        self._scope = scope
        self._settings = settings
        self._pool = PoolFold()
        self._active: dict[str, PoolRubric] = {}
        self._counts = counts_by_window(scope, settings.every, among, by_guidance=settings.retire_on_unguided)
        self._joining = self._first_judged(among)
        self._events = deque(sorted((event for _, event in pool_events(scope, among)), key=lambda event: event.step))
        self.idle = IdleReviews(scope, settings.every)

    def _first_judged(self, among: str | None) -> dict[int, list[RubricKey]]:
        """By window, the rubric versions whose first verdict it holds, whether or not that counts."""
        wanted = f"rubric IN ({among})" if among else "true"
        source = live("verdict_tallies", f"{self._scope.known} AND split = $split AND {wanted}")
        joining = defaultdict(list)
        query = f"SELECT greatest(min(step), 1) AS step, rubric, version FROM {source} GROUP BY ALL ORDER BY ALL"
        for row in self._scope.rows(query):
            joining[_window_end(row["step"], self._settings.every)].append((row["rubric"], row["version"]))
        return joining

    def _window_ends(self) -> list[int]:
        """The last steps of the closed windows that hold a verdict or follow a person's decision."""
        every = self._settings.every
        first = min(self._joining, default=every)
        edited = {max(first, _window_end(event.step + 1, every)) for event in self._events}
        return sorted(step for step in {*self._joining, *self._counts, *edited} if step <= self._scope.last_step)

    def _note_status(self, id_: str) -> None:
        rubric = self._pool.rubrics.get(id_)
        if rubric and rubric.status == "active" and rubric.wording.task is None:
            self._active[id_] = rubric
        else:
            self._active.pop(id_, None)

    def _catch_up(self, step: int) -> None:
        # No commit ends a step here, so a person's decision goes after its step's review.
        while self._events and self._events[0].step < step:
            event = self._events.popleft()
            self._pool.apply(event, 2 * event.step + 1)
            if isinstance(event, RubricDecided):
                self._note_status(event.rubric)
        for id_, version in self._joining.get(step, ()):
            rubric = self._pool.adopt(id_, version)
            # No task of its own, since here every rubric is reviewed.
            rubric.wording = rubric.wording.model_copy(update={"version": max(version, rubric.key[1]), "task": None})
            self._note_status(id_)

    def _review_active(self, rubric: PoolRubric, window: Window) -> RubricDecided:
        assume_skill(self._pool, rubric)
        return review_active(self._pool, rubric, window, self._settings, "shown")

    def _review(self, step: int) -> list[RubricDecided]:
        window = window_of(self._counts.get(step, ()), step + 1 - self._settings.every)
        judged = set(window.outcomes)
        candidates = (self._active[id_] for id_ in dict.fromkeys(id_ for id_, _ in judged) if id_ in self._active)
        made = [self._review_active(rubric, window) for rubric in candidates if rubric.key in judged]
        idle_active = len(self._active) - len(made)
        retired = watched(self._pool, self._settings)
        judged_retired = [rubric for rubric in retired if rubric.key in judged]
        made += review_watched(judged_retired, window, self._settings, idle_active + staying(made))
        idle = (rubric for rubric in self._reviewed(retired) if rubric.key not in judged)
        self.idle.add(step, step, len(self._active) + len(retired) - len(made), idle)
        return made

    def _reviewed(self, retired: list[PoolRubric]) -> Iterator[PoolRubric]:
        yield from self._active.values()
        yield from retired

    def decisions(self) -> Iterator[RubricDecided]:
        """The reviews that rest on verdicts, by window."""
        ends = self._window_ends()
        for step, next_step in zip(ends, [*ends[1:], self._scope.last_step + 1], strict=False):
            self._catch_up(step)
            end = StepEnd(step, 0, 2 * step, 2 * step)
            for decision in map(end.stamp, self._review(step)):
                if decision.action not in NO_CHANGE:
                    apply_review(self._pool, decision, end)
                    self._note_status(decision.rubric)
                yield decision
            retired = watched(self._pool, self._settings)
            self.idle.add(step + 1, next_step - 1, len(self._active) + len(retired), self._reviewed(retired))
