"""A driven run's state, as a fold over its events. A live driver, a resumed one and replay all use this one."""

from collections import defaultdict
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from ...schemas import decisions, facts
from ...schemas.event import Event
from ...schemas.settings import Settings
from ...schemas.validation import validated
from ...schemas.values import Outcome, is_person
from ..log.blocks import Block, to_events
from ..rules.counting import Opinion, counting_outcome, distrusted_judges
from ..rules.parts import parts_of
from ..rules.view import Attempt, Diagnosed, OpenStep, Outcomes, RubricKey
from .lineage import Lineage
from .pool import PoolFold

_ROLLOUT_FIELDS = ("split", "id", "task", "reward", "error", "generated_tokens", "skills")
_VERDICT_FIELDS = ("split", "rollout", "rubric", "version", "judge", "outcome")
_DIAGNOSIS_FIELDS = ("rollout", "faults", "strategies", "judge", "error")
_PLACE = ("run", "branch", "step")

NOT_FOLDED = (decisions.PrioritiesUpdated, facts.ModelCall)
# All that the fold reads of the types that are many.
FOLDED_COLUMNS: dict[type[Event], tuple[str, ...]] = {
    facts.Rollout: _PLACE + _ROLLOUT_FIELDS,
    facts.Verdict: _PLACE + _VERDICT_FIELDS,
    facts.Diagnosis: _PLACE + _DIAGNOSIS_FIELDS,
}


@dataclass
class StepFacts:
    attempts: dict[str, Attempt] = field(default_factory=dict)
    opinions: dict[str, dict[RubricKey, tuple[Opinion, ...]]] = field(default_factory=dict)
    diagnosed: dict[str, Diagnosed] = field(default_factory=dict)


@dataclass
class RunState:
    """Holds facts only for the steps of the open window, so its size does not grow with the run."""

    run: str
    lineage: Lineage = field(default_factory=Lineage)
    pool: PoolFold = field(default_factory=PoolFold)
    tasks: dict[str, facts.Task] = field(default_factory=dict)
    task_pools: dict[str, list[str]] = field(default_factory=lambda: {"train": [], "eval": []})
    memories: dict[str, Any] = field(default_factory=dict)
    finished_steps: int = 0
    policy_version: int = 0
    window_start: int = 1
    open_step: OpenStep | None = None
    recorded_settings: Settings | None = None
    _judge_order: list[str] = field(default_factory=list)
    _trust: list[decisions.TrustDecided] = field(default_factory=list)
    _facts: dict[int, StepFacts] = field(default_factory=lambda: defaultdict(StepFacts))

    @property
    def settings(self) -> Settings:
        if self.recorded_settings is None:
            raise LookupError(f"run {self.run!r} has recorded no settings")
        return self.recorded_settings

    def attempts(self, step: int) -> Mapping[str, Attempt]:
        return self._held(step).attempts

    def diagnosed(self, step: int) -> Mapping[str, Diagnosed]:
        return self._held(step).diagnosed

    def opinions(self, step: int) -> Mapping[str, Mapping[RubricKey, tuple[Opinion, ...]]]:
        return self._held(step).opinions

    def is_judged(self, step: int, rollout: str, rubric: RubricKey) -> bool:
        return rubric in self._held(step).opinions.get(rollout, ())

    def outcomes(self, step: int) -> Mapping[str, Outcomes]:
        distrusted = distrusted_judges(self._trust, step)
        held = self._held(step).opinions
        distinct = {opinions for row in held.values() for opinions in row.values()}
        counting: dict[tuple[Opinion, ...], Outcome | None] = {
            opinions: counting_outcome(opinions, self._judge_order, distrusted) for opinions in distinct
        }
        return {
            rollout: {key: outcome for key, opinions in row.items() if (outcome := counting[opinions])}
            for rollout, row in held.items()
        }

    def fork(self, lineage: Lineage) -> "RunState":
        """The state of a branch that goes on from the step just finished."""
        forked = deepcopy(self)
        forked.lineage = lineage
        for step in [step for step in forked._facts if step > self.finished_steps]:
            del forked._facts[step]
        return forked

    def apply(self, block: Block) -> None:
        if self.run not in block.table["run"].unique().to_pylist():
            return
        if block.event_type is facts.Verdict:
            self._take_verdicts(block)
        elif block.event_type is facts.Rollout:
            for step, (split, id_, task, reward, error, tokens, skills) in self._open_rows(block):
                if split == "train":
                    self._facts[step].attempts[id_] = Attempt(
                        id_, task, reward, error, tokens or 0, skills, block.commit
                    )
        elif block.event_type is facts.Diagnosis:
            for step, (rollout, faults, strategies, judge, error) in self._open_rows(block):
                self._facts[step].diagnosed[rollout] = Diagnosed(faults + strategies, block.commit, judge, bool(error))
        elif block.event_type not in NOT_FOLDED:
            for event in to_events(block.event_type, block.table):
                if self._inherits(event):
                    self._take(event, block.commit)

    def _held(self, step: int) -> StepFacts:
        return self._facts.get(step) or StepFacts()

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
        for step, (split, rollout, rubric, version, judge, outcome) in self._open_rows(block):
            if split == "train":
                row = self._facts[step].opinions.setdefault(rollout, {})
                key = shared.setdefault((rubric, version), (rubric, version))
                opinion = shared.get((judge, outcome))
                if opinion is None:
                    opinion = shared[judge, outcome] = (Opinion(judge, outcome),)
                row[key] = row[key] + opinion if key in row else opinion

    def _take(self, event: Event, commit: int) -> None:
        match event:
            case facts.RunStarted() | facts.SettingsChanged() if event.settings is not None:
                self.recorded_settings = validated(Settings, event.settings, f"run {self.run!r}", noun="setting")
                self._judge_order = event.judges
            case facts.Task():
                self.tasks[event.id] = event
            case decisions.TaskPoolReplaced():
                self.task_pools[event.split] = event.tasks
            case decisions.TrustDecided():
                self._trust.append(event)
            case decisions.BatchSelected():
                self.open_step = OpenStep(event, self.settings)
            case facts.Rubric() | facts.Skill() | decisions.RubricDecided() | decisions.SkillDecided():
                self.pool.apply(event, commit)
            case _ if self.open_step is not None:
                self._take_in_step(event, self.open_step)

    def _take_in_step(self, event: Event, step: OpenStep) -> None:
        match event:
            case decisions.GuidanceChosen():
                step.guidance.append(event)
            case decisions.GateDecided():
                step.gates.append(event)
            case facts.Proposal():
                step.proposals[event.purpose, event.subject] = event
            case decisions.AdvantagesAssigned():
                step.advantages = event
                sampler = parts_of(step.settings).sampler
                self.memories[sampler.actor] = sampler.remember(self, step)
            case facts.StepTrained():
                self._finish(event, step)

    def _finish(self, event: facts.StepTrained, step: OpenStep) -> None:
        self.finished_steps, self.policy_version, self.open_step = event.step, event.policy_version, None
        lifecycle = parts_of(step.settings).lifecycle
        still_open = 0 if lifecycle.closes_window(event.step) else lifecycle.window - 1
        self.window_start = max(self.window_start, event.step + 1 - still_open)
        for number in [number for number in self._facts if number < self.window_start]:
            del self._facts[number]
