"""ARISE's reviews, made again by its own rule from counts that the database gives."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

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
from .scenario import Choice

MAX_WINDOWS, MAX_DECISIONS = 100_000, 300_000
_COLUMNS = {"pass": "passed", "fail": "failed", "not_applicable": "not_applicable", "error": "errors"}


class Closing(NamedTuple):
    """The end of a step: what had been read, and where its decisions stand among the events."""

    step: int
    branch: int
    basis: int
    commit: int


def is_review(event: Event) -> bool:
    """These are what a what-if makes anew. What a rule added or reworded stays as it was recorded."""
    if not isinstance(event, RubricDecided | SkillDecided) or event.rubric is None:
        return False
    return is_rule(event.actor) and event.action not in ("add", "revise")


def closings(scope: Scope) -> list[Closing]:
    rows = scope.rows(f"""
        SELECT step, branch, coalesce(basis, commit - 1) AS basis, commit FROM {live("steps", scope.known)}
        LEFT JOIN (SELECT commit, min(basis) AS basis FROM rubric_decisions WHERE run = $run GROUP BY commit)
        USING (commit) ORDER BY step""")
    return [Closing(**row) for row in rows]


def _counts(scope: Scope, every: int, *, by_guidance: bool) -> dict[int, list[Row]]:
    """Summed over each run of `every` steps, under the last of them."""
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
    def __init__(self, scope: Scope, choice: Choice) -> None:
        self._scope, self._choice, self._pool = scope, choice, PoolFold()
        parts = [choice.lifecycle, *map(choice.at, choice.recorded)]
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

    def _undriven_closings(self, every: int) -> list[Closing]:
        """An import's rubrics were never added, so each joins with its first verdict, whether that counts or not."""
        scope = self._scope
        source = live("verdict_tallies", f"{scope.known} AND split = $split")
        rows = scope.rows(f"SELECT greatest(min(step), 1), rubric, version FROM {source} GROUP BY ALL ORDER BY ALL")
        self._first_judged = deque((*row.values(),) for row in rows)
        first = -(-self._first_judged[0][0] // every) * every if rows else every
        if len(steps := range(first, scope.last_step + 1, every)) > MAX_WINDOWS:
            raise BadInput(
                f"That makes {len(steps):,} windows, and the limit is {MAX_WINDOWS:,}. Raise lifecycle.every."
            )
        self._events = deque(sorted(self._events, key=lambda item: item[0]))
        return [Closing(step, 0, 2 * step, 2 * step) for step in steps]

    def _take_events(self, last: int) -> None:
        while self._events and self._events[0][0] <= last:
            position, event = self._events.popleft()
            self._pool.apply(event, position)

    def _join(self, step: int) -> None:
        pool = self._pool
        while self._first_judged and self._first_judged[0][0] <= step:
            _, id_, version = self._first_judged.popleft()
            rubric = pool.adopt(id_, version)
            # No task of its own, since here every rubric is reviewed.
            rubric.wording = rubric.wording.model_copy(update={"version": max(version, rubric.key[1]), "task": None})
        for rubric in pool.shared_rubrics() if self._choice.pretends else ():
            if rubric.skill is None:
                rubric.skill = skill_id(f"pretended-{len(pool.skills)}")
                pool.skills[rubric.skill] = PoolSkill(Skill(id=rubric.skill, text="", rubric=rubric.key[0]))

    def _window(self, first: int, last: int) -> Window:
        window, counts = Window(first), self._counts
        steps = range(first, last + 1) if last - first < len(counts) else [n for n in counts if first <= n <= last]
        for row in (row for step in steps for row in counts.get(step, ())):
            key = row["rubric"], row["version"]
            outcomes = {outcome: row[column] for outcome, column in _COLUMNS.items()}
            window.outcomes[key].update(outcomes)
            if "arm" in row and not is_guided(row["rubric"], row["arm"], row["skills"] or ()):
                window.unguided[key].update(outcomes)
        return window

    def _review(self, closing: Closing, settings: AriseLifecycle, first: int) -> Iterator[RubricDecided]:
        pool, recorded = self._pool, self._choice.recorded.get(closing.step)
        self._take_events(closing.basis)
        self._join(closing.step)
        use = Parts(recorded).use_of_skills if recorded and not self._choice.pretends else "shown"
        made = review_pool(pool, self._window(first, closing.step), settings, use)
        self._take_events(closing.commit - 1)
        place = {"step": closing.step, "branch": closing.branch, "basis": closing.basis}
        for decision in (one.model_copy(update=place) for one in made):
            if not pool.is_overridden(decision):
                for event in (decision, *(one.model_copy(update=place) for one in follow_rubric(pool, decision))):
                    pool.apply(event, closing.commit)
                yield decision

    def decisions(self) -> list[RubricDecided]:
        scope, made, open_from = self._scope, [], 1
        is_driven, every = scope.run["driven"], getattr(self._choice.lifecycle, "every", None)
        for closing in closings(scope) if is_driven else self._undriven_closings(every) if every else ():
            settings, step = self._choice.at(closing.step), closing.step
            if not isinstance(settings, AriseLifecycle):
                open_from = step + 1
            elif step % settings.every:
                open_from = max(open_from, step + 2 - settings.every)
            else:
                made += self._review(closing, settings, max(open_from, step + 1 - settings.every))
                open_from = step + 1
            if len(made) > MAX_DECISIONS:
                raise BadInput(
                    f"That makes over {MAX_DECISIONS:,} decisions, which is the limit. Raise lifecycle.every."
                )
        return made


def decide_from_counts(scope: Scope, choice: Choice) -> list[RubricDecided]:
    return _Rerun(scope, choice).decisions()
