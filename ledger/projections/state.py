"""A driven run's state, as a fold over its events. A live driver, a resumed one and replay all use this one."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import groupby
from typing import Any, TypeVar

from ...schemas import decisions, facts
from ...schemas.columns import EVENT_TYPES
from ...schemas.event import Event
from ...schemas.settings import Settings
from ...schemas.validation import validated
from ...schemas.values import VERIFIER_JUDGE, WITHDRAWN, Outcome, Split, is_person, is_rule
from ..log.blocks import Block, to_events
from ..rules.counting import Opinion, counting_opinion, distrusted_judges
from ..rules.numbers import exact
from ..rules.step import StepState
from ..rules.values import Attempt, Diagnosed, Outcomes, RubricKey
from .database import Database
from .lineage import Lineage, current_lineage
from .pool import PoolFold

_EVENTS_PER_QUERY = 100_000
T = TypeVar("T")
_ROLLOUT_FIELDS = ("split", "id", "task", "reward", "error", "generated_tokens", "skills", "arm", "terms")
_VERDICT_FIELDS = ("split", "rollout", "rubric", "version", "judge", "outcome", "score", "second_opinion", "cause")
_DIAGNOSIS_FIELDS = ("rollout", "faults", "strategies", "judge", "error")
_PLACE = ("run", "branch", "step")

NOT_FOLDED = (decisions.PrioritiesUpdated, facts.ModelCall, facts.RunLabelled, facts.LedgerRedacted)
# All that the fold reads of the types that are many.
FOLDED_COLUMNS: dict[type[Event], tuple[str, ...]] = {
    facts.Rollout: _PLACE + _ROLLOUT_FIELDS,
    facts.Verdict: _PLACE + _VERDICT_FIELDS,
    facts.Diagnosis: _PLACE + _DIAGNOSIS_FIELDS,
}


def _outcome(opinion: Opinion) -> Outcome:
    return opinion.outcome


def _score(opinion: Opinion) -> Fraction | None:
    if opinion.outcome not in ("pass", "fail"):
        return None
    return Fraction(opinion.outcome == "pass") if opinion.score is None else exact(opinion.score)


def _by_id(rows: dict[str, T]) -> dict[str, T]:
    """In the order of ids of the form STEP-SLOT-NUMBER, where 10 follows 9."""
    return {id_: rows[id_] for id_ in sorted(rows, key=lambda id_: [(len(part), part) for part in id_.split("-")])}


@dataclass
class StepFacts:
    """One split of one step: its rollouts, verdicts and diagnoses, by rollout."""

    attempts: dict[str, Attempt] = field(default_factory=dict)
    opinions: dict[str, dict[RubricKey, tuple[Opinion, ...]]] = field(default_factory=dict)
    diagnosed: dict[str, Diagnosed] = field(default_factory=dict)
    is_in_order: bool = field(default=True, compare=False)

    def put_in_order(self) -> None:
        """Sorts by rollout, so that a rule which samples from these cannot tell which was committed first."""
        self.attempts = _by_id(self.attempts)
        self.opinions = _by_id(self.opinions)
        self.diagnosed = _by_id(self.diagnosed)
        self.is_in_order = True


@dataclass
class RunState:
    """The `RunView` that rules read. It holds facts only for the open window, so it does not grow with the run."""

    run: str
    lineage: Lineage = field(default_factory=Lineage)
    pool: PoolFold = field(default_factory=PoolFold)
    tasks: dict[str, facts.Task] = field(default_factory=dict)
    task_pools: dict[str, list[str]] = field(default_factory=lambda: {"train": [], "eval": [], "generator": []})
    memories: dict[str, Any] = field(default_factory=dict)
    finished_steps: int = 0
    policy_version: int = 0
    window_start: int = 1
    open_steps: list[StepState] = field(default_factory=list)
    recorded_settings: Settings | None = None
    _judge_order: list[str] = field(default_factory=list)
    trust: list[decisions.TrustDecided] = field(default_factory=list)
    judges_seen: set[str] = field(default_factory=set)
    _facts: dict[tuple[int, str], StepFacts] = field(default_factory=lambda: defaultdict(StepFacts))

    @property
    def open_step(self) -> StepState | None:
        return self.open_steps[0] if self.open_steps else None

    @property
    def settings(self) -> Settings:
        if self.recorded_settings is None:
            raise LookupError(f"run {self.run!r} has recorded no settings")
        return self.recorded_settings

    def attempts(self, step: int, split: Split = "train") -> Mapping[str, Attempt]:
        return self._held(step, split).attempts

    def diagnosed(self, step: int) -> Mapping[str, Diagnosed]:
        return self._held(step, "train").diagnosed

    def opinions(self, step: int, split: Split = "train") -> Mapping[str, Mapping[RubricKey, tuple[Opinion, ...]]]:
        return self._held(step, split).opinions

    def outcomes(self, step: int, split: Split = "train") -> Mapping[str, Outcomes]:
        return self._counting(step, split, _outcome)

    def scores(self, step: int, split: Split = "train") -> Mapping[str, Mapping[RubricKey, Fraction]]:
        return self._counting(step, split, _score)

    def _counting(self, step: int, split: Split, read: Callable[[Opinion], T | None]) -> dict[str, dict[RubricKey, T]]:
        distrusted = distrusted_judges(self.trust, step)
        held = self.opinions(step, split)
        distinct = {opinions for row in held.values() for opinions in row.values()}
        counting = {opinions: counting_opinion(opinions, self._judge_order, distrusted) for opinions in distinct}
        values = {opinions: opinion and read(opinion) for opinions, opinion in counting.items()}
        return {
            rollout: {key: value for key, opinions in row.items() if (value := values[opinions]) is not None}
            for rollout, row in held.items()
        }

    def fork(self, lineage: Lineage) -> "RunState":
        """The state of a branch that goes on from the step just finished."""
        forked = deepcopy(self)
        forked.lineage = lineage
        forked.open_steps = []
        for step, split in [place for place in forked._facts if place[0] > self.finished_steps]:
            del forked._facts[step, split]
        return forked

    def apply(self, block: Block) -> None:
        if self.run not in block.table["run"].unique().to_pylist():
            return
        if block.event_type is facts.Verdict:
            self._take_verdicts(block)
        elif block.event_type is facts.Rollout:
            for step, (split, id_, task, reward, error, tokens, skills, arm, terms) in self._open_rows(block):
                if self._is_read(step, split):
                    given = skills or (), arm, json.loads(terms) if terms else {}
                    attempt = Attempt(id_, task, reward, error, tokens or 0, *given, block.commit)
                    self._growing(step, split).attempts[id_] = attempt
        elif block.event_type is facts.Diagnosis:
            for step, (rollout, faults, strategies, judge, error) in self._open_rows(block):
                diagnosed = Diagnosed(faults + strategies, block.commit, judge, bool(error))
                self._growing(step, "train").diagnosed[rollout] = diagnosed
        elif block.event_type not in NOT_FOLDED:
            for event in to_events(block.event_type, block.table):
                if self._inherits(event):
                    self._take(event, block.commit)

    def _held(self, step: int, split: Split) -> StepFacts:
        held = self._facts.get((step, split)) or StepFacts()
        if split == "train" and not held.is_in_order:  # Probes are committed together, in the order asked for.
            held.put_in_order()
        return held

    def _growing(self, step: int, split: Split) -> StepFacts:
        held = self._facts[step, split]
        held.is_in_order = False
        return held

    def _is_read(self, step: int, split: Split) -> bool:
        return split == "train" or (split == "probe" and step > self.finished_steps)

    def _inherits(self, event: Event) -> bool:
        by_person = is_person(getattr(event, "actor", None)) and event.branch <= self.lineage.branch
        return event.run == self.run and (by_person or self.lineage.holds(event.branch, event.step))

    def _open_rows(self, block: Block) -> list[tuple[int, tuple[Any, ...]]]:
        rows = list(block.rows(*FOLDED_COLUMNS[block.event_type]))
        wanted = {
            (run, branch, step)
            for run, branch, step in {row[:3] for row in rows}
            if run == self.run and step >= self.window_start and self.lineage.holds(branch, step)
        }
        return [(row[2], row[3:]) for row in rows if row[:3] in wanted]

    def _take_verdicts(self, block: Block) -> None:
        shared: dict[Any, Any] = {}  # A window repeats a few keys and opinions many thousand times.
        for step, (split, rollout, rubric, version, judge, outcome, score, second, cause) in self._open_rows(block):
            if self._is_read(step, split) and judge != VERIFIER_JUDGE:  # Its tests are in the reward already.
                row = self._growing(step, split).opinions.setdefault(rollout, {})
                key = shared.setdefault((rubric, version), (rubric, version))
                fields = judge, outcome, score, second, cause == WITHDRAWN
                opinion = shared.get(fields)
                if opinion is None:
                    opinion = shared[fields] = (Opinion(*fields),)
                    self.judges_seen.add(judge)
                row[key] = row[key] + opinion if key in row else opinion

    def _take(self, event: Event, commit: int) -> None:
        match event:
            case facts.RunStarted() | facts.SettingsChanged() if event.settings is not None:
                self.recorded_settings = validated(Settings, event.settings, f"run {self.run!r}", noun="setting")
                self._judge_order = event.judges
            case facts.DriverClaimed():
                for step in self.open_steps:
                    step.offer = None
                    step.claims = {}
            case facts.Task():
                self.tasks[event.id] = event
            case decisions.TaskPoolReplaced():
                self.task_pools[event.split if event.role == "policy" else event.role] = event.tasks
            case decisions.TrustDecided():
                self.trust.append(event)
            case decisions.BatchSelected() if not event.refill:
                self._open(event)
                return
            case facts.Rubric() | facts.Skill() | decisions.RubricDecided() | decisions.SkillDecided():
                self.pool.apply(event, commit)
        for step in self.open_steps:
            if step.number == event.step:
                return self._take_in_step(event, step, commit)

    def _open(self, batch: decisions.BatchSelected) -> None:
        step = StepState(self.settings)
        step.take_batch(batch, self.pool)
        step.policy_version = self.policy_version
        self.open_steps.append(step)

    def _take_in_step(self, event: Event, step: StepState, commit: int) -> None:
        is_early = step.advantages is None
        match event:
            case decisions.BatchSelected():
                step.take_batch(event, self.pool)
            case facts.SkillsScored():
                step.scores[event.task] = event
            case facts.StepOffered():
                step.offer = event
            case facts.GroupClaimed():
                step.claims[event.group] = event
            case decisions.GuidanceChosen():
                step.guidance.append(event)
            case facts.Task() if is_early and is_rule(event.actor):
                step.drafts.add(event.id)
            case facts.Rubric() if is_early and is_rule(event.actor):
                step.take_rubrics([event])
            case decisions.GateDecided():
                step.gates.append(event)
                step.gates_commit = commit
            case facts.Proposal():
                step.proposals[event.purpose, event.subject] = event
            case decisions.AdvantagesAssigned():
                step.advantages = event
                for rule in (step.parts.sampler, step.parts.guidance):
                    self.memories[rule.actor] = rule.remember(self, step)
            case facts.StepTrained():
                self._finish(event, step)

    def _finish(self, event: facts.StepTrained, step: StepState) -> None:
        self.finished_steps = event.step
        self.policy_version = event.policy_version
        self.open_steps = [later for later in self.open_steps if later is not step]
        for later in self.open_steps:
            later.policy_version = self.policy_version
            later.skills = self.pool.active_skills()
        lifecycle = step.parts.lifecycle
        still_open = 0 if lifecycle.closes_window(event.step) else lifecycle.window - 1
        self.window_start = max(self.window_start, event.step + 1 - still_open)
        for place in [place for place in self._facts if place[0] < self.window_start or place[1] != "train"]:
            del self._facts[place]
        for key in (key for key, rubric in step.wordings.items() if rubric.task in step.drafts):
            del self.pool.wordings[key]
        for id_ in step.drafts:
            del self.tasks[id_]


def _commit_ranges(database: Database, head: int) -> Iterator[tuple[int, int]]:
    first = 1
    events = 0
    for link in database.log.chain.links[:head]:
        events += link.events
        if events >= _EVENTS_PER_QUERY or link.number == head:
            yield first, link.number
            first = link.number + 1
            events = 0


def _blocks(database: Database, event_type: type[Event], run: str, first: int, last: int) -> Iterator[Block]:
    columns = ", ".join(("commit", "row", *FOLDED_COLUMNS[event_type])) if event_type in FOLDED_COLUMNS else "*"
    where = f"run = $run AND commit BETWEEN {first} AND {last}"
    table = database.query(f"SELECT {columns} FROM {event_type.table} WHERE {where} ORDER BY commit, row", {"run": run})
    start = 0
    for commit, members in groupby(table["commit"].to_pylist()):
        rows = table.slice(start, sum(1 for _ in members))
        yield Block(commit, rows["row"][0].as_py(), event_type, rows)
        start += rows.num_rows


def _types_to_fold(database: Database, run: str, first: int, last: int) -> list[type[Event]]:
    """Those that the run has in these commits. Asking once is quicker than reading each empty table."""
    folded = [event_type for event_type in EVENT_TYPES if event_type not in NOT_FOLDED]
    where = f"run = $run AND commit BETWEEN {first} AND {last}"
    probes = (f"(SELECT '{one.tag}' AS tag FROM {one.table} WHERE {where} LIMIT 1)" for one in folded)
    present = {row["tag"] for row in database.rows(" UNION ALL ".join(probes), {"run": run})}
    return [event_type for event_type in folded if event_type.tag in present]


def folded_blocks(database: Database, run: str, head: int) -> Iterator[Block]:
    for first, last in _commit_ranges(database, head):
        folded = _types_to_fold(database, run, first, last)
        blocks = [block for event_type in folded for block in _blocks(database, event_type, run, first, last)]
        yield from sorted(blocks, key=lambda block: (block.commit, block.first_row))


def rebuild_state(database: Database, run: str, head: int) -> RunState:
    """Folds a run's events from the database, up to a commit."""
    state = RunState(run, current_lineage(database, run))
    for block in folded_blocks(database, run, head):
        state.apply(block)
    return state
