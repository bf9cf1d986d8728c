"""Recomputes every decision that a rule made, from the log as it stood at the decision's basis."""

import math
from collections import defaultdict, deque
from typing import Any, NamedTuple

from ...schemas.columns import EVENT_TYPES
from ...schemas.decisions import AS_OF, BatchSelected, BranchStarted, Decision
from ...schemas.event import Event
from ...schemas.facts import Rubric, Skill, Task
from ...schemas.values import is_rule
from ..log.base import Progress
from ..log.blocks import Block, to_events
from ..log.keys import parse_step
from ..projections.database import Database
from ..projections.lineage import Lineage, branch_starts
from ..projections.lookups import commits_of_runs
from ..projections.state import RunState
from ..rules.needs import Decisions
from ..rules.step import CLOSING_PHASE, DECIDING_PHASES, before_training, closing
from .results import Mismatch, Replay

_DECISION_TYPES = tuple(kind for kind in EVENT_TYPES if issubclass(kind, Decision))
_SUBJECT_FIELDS = ("skill", "id", "rubric", "group")
_SET_BY_THE_LEDGER = {"run", "branch", "step", "time", "basis"}


class _Point(NamedTuple):
    """A commit in which the driver recorded what the rules decided."""

    basis: int
    commit: int
    branch: int
    step: int
    phase: str


def _points(database: Database, run: str) -> list[_Point]:
    selects = (f"SELECT commit, basis FROM {kind.table} WHERE run = $run" for kind in _DECISION_TYPES)
    bases = {row["commit"]: row["basis"] for row in database.rows(" UNION ".join(selects), {"run": run})}
    places = ((link.number, parse_step(link.key, run)) for link in database.log.chain.links)
    return sorted(
        _Point(min(bases.get(number, number), number - 1), number, *place)
        for number, place in places
        if place and place[2] in DECIDING_PHASES
    )


def _recompute(state: RunState | None, point: _Point) -> list[Event]:
    if state is None or state.recorded_settings is None:
        return []
    step = state.open_step
    need = closing(state, step) if step and point.phase == CLOSING_PHASE else before_training(state)
    return need.events if isinstance(need, Decisions) and (need.phase, need.step) == (point.phase, point.step) else []


def _made_by_rules(blocks: list[Block], run: str) -> list[Any]:
    decided = (block for block in blocks if block.event_type in (*_DECISION_TYPES, Rubric, Skill, Task))
    events: list[Any] = [event for block in decided for event in to_events(block.event_type, block.table)]
    return [event for event in events if event.run == run and is_rule(event.actor)]


def _same(recorded: Any, recomputed: Any) -> bool:
    """Equality, with floats to twelve digits: maths libraries differ in the last bit of `pow` and `log`."""
    if isinstance(recorded, float) and isinstance(recomputed, float):
        return math.isclose(recorded, recomputed, rel_tol=1e-12, abs_tol=1e-15)
    if isinstance(recorded, list) and isinstance(recomputed, list):
        return len(recorded) == len(recomputed) and all(map(_same, recorded, recomputed))
    if isinstance(recorded, dict) and isinstance(recomputed, dict):
        return recorded.keys() == recomputed.keys() and all(_same(recorded[key], recomputed[key]) for key in recorded)
    return recorded == recomputed


def _by_subject(events: list[Event]) -> dict[tuple[str, str | None], list[dict[str, Any]]]:
    found: dict[tuple[str, str | None], list[dict[str, Any]]] = defaultdict(list)
    for event in events:
        subject = next((getattr(event, name) for name in _SUBJECT_FIELDS if hasattr(event, name)), None)
        found[event.tag, subject].append(event.model_dump(exclude=_SET_BY_THE_LEDGER))
    return found


def _mismatches(recorded: list[Event], recomputed: list[Event]) -> list[Any]:
    """The `type`, `subject`, `recorded` and `recomputed` fields of each mismatch."""
    old, new = map(_by_subject, (recorded, recomputed))
    differences = []
    for tag, subject in dict.fromkeys([*old, *new]):
        before = old[tag, subject]
        after = new[tag, subject]
        if not _same(before, after):
            if len(before) == len(after) == 1:
                fields = [name for name in before[0] if not _same(before[0][name], after[0][name])]
                before, after = ({name: values[0][name] for name in fields} for values in (before, after))
            differences.append(
                {"type": tag, "subject": subject, "recorded": before or None, "recomputed": after or None}
            )
    return differences


class _Branches:
    """The states of all branches, kept up in one pass: each is copied from its ancestor where they part."""

    def __init__(self, run: str, starts: dict[int, int], points: list[_Point]) -> None:
        self._last_needed = {point.branch: point.commit for point in points}
        self._forks: dict[tuple[int, int], list[Lineage]] = defaultdict(list)
        self.states: dict[int, RunState] = {}
        for branch in self._last_needed:
            lineage = Lineage.of(branch, starts)
            step = starts.get(branch, 0)
            if step:
                self._forks[lineage.owner(step), step].append(lineage)
            else:
                self.states[branch] = RunState(run, lineage)

    def apply(self, commit: int, blocks: list[Block], point: _Point | None) -> None:
        for state in self.states.values():
            for block in blocks:
                state.apply(block)
        if point and point.phase == CLOSING_PHASE:
            for lineage in self._forks.pop((point.branch, point.step), ()):
                self.states[lineage.branch] = self.states[point.branch].fork(lineage)
        self.states = {branch: state for branch, state in self.states.items() if self._last_needed[branch] > commit}


def replay(database: Database, run: str, progress: Progress | None = None) -> Replay:
    """Replays every branch of a run. The database only says where to look; every event comes from the log."""
    points = _points(database, run)
    commits = commits_of_runs(database, [run])
    branches = _Branches(run, branch_starts(database, run), points)
    waiting = deque(points)
    due: dict[int, tuple[_Point, list[Event]]] = {}
    selected_ahead: dict[int, list[Event]] = {}
    decisions = 0
    mismatches: list[Mismatch] = []
    for done, commit in enumerate(commits, 1):
        while waiting and waiting[0].basis < commit:
            point = waiting.popleft()
            due[point.commit] = point, _recompute(branches.states.get(point.branch), point)
        blocks = list(database.log.blocks(commit))
        recorded = _made_by_rules(blocks, run)
        point, recomputed = due.pop(commit, (None, []))
        if any(block.event_type is BranchStarted for block in blocks):  # It repeats the steps that were selected ahead.
            steps = dict.fromkeys(event.step for event in recorded)
            recomputed = [event for step in steps for event in selected_ahead.get(step, ())]
        elif recorded and isinstance(recorded[0], BatchSelected) and AS_OF in recorded[0].evidence:
            selected_ahead[recorded[0].step] = recorded
        decisions += sum(isinstance(event, Decision) for event in recorded)
        for difference in _mismatches(recorded, recomputed):
            place = point or recorded[0]
            mismatches.append({"run": run, "branch": place.branch, "step": place.step, "commit": commit} | difference)
        branches.apply(commit, blocks, point)
        if progress:
            progress(done, len(commits))
    return {"decisions": decisions, "mismatches": mismatches}
