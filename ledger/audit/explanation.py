"""The answer to `why`, as values and as text."""

import difflib
from typing import Any, Literal

from pydantic import Field

from ...schemas.values import Frozen, author_of
from ..reports.figures import counted, interval_text, percent, span
from .commands import command, with_flags

Details = dict[str, Any]  # What an explanation holds beyond its decisions. Its keys depend on the kind.
Kind = Literal["rubric", "skill", "gate", "rollout", "task", "checkpoint"]
SIMULATED = "This run is simulated: no real model or judge took part."
_PAST = {"retire": "retired", "reinstate": "reinstated"}


class DecisionEntry(Frozen):
    """One decision in an explanation. A review has counts, over the steps from `first_step` to `step`."""

    step: int
    action: str
    actor: str
    version: int = 1
    passed: int | None = None
    applicable: int | None = None
    not_applicable: int | None = None
    errors: int | None = None
    interval: list[float] | None = None
    first_step: int | None = None
    basis: int = Field(exclude=True)
    cause: str | None = None
    reason: str | None = None
    overridden: bool = False
    evidence: dict[str, Any]
    changes: dict[str, list[Any]] = Field(default_factory=dict)  # Of a revision: each field's old and new value.
    description: str | None = Field(default=None, exclude=True)  # Replaces the summary that the counts would give.

    def summary(self) -> str:
        if self.overridden:
            return "overridden by a person"
        if self.description:
            return self.description
        if self.applicable is not None:
            return percent(self.passed or 0, self.applicable) if self.applicable else "no verdict applied"
        if examples := self.evidence.get("examples"):
            rollouts = counted(self.evidence["with_fault"], "rollout")
            return f"from {rollouts} with the fault, such as {examples[0]}; proposed by {self.evidence['proposed_by']}"
        return f"by {author_of(self.actor)}: {self.reason or self.cause}"

    def change_lines(self) -> list[str]:
        """What a revision changed, as the lines of a diff."""
        lines = []
        for name, (old, new) in self.changes.items():
            if isinstance(old, str) and isinstance(new, str):
                compared = difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm="")
                lines += [f"{line[0]} {name}: {line[1:]}" for line in list(compared)[2:] if line[0] != "@"]
            else:
                lines += [f"- {name}: {old}", f"+ {name}: {new}"]
        return lines


def _rate(passed: int, applicable: int, interval: list[float] | None) -> str:
    if not applicable or interval is None:
        return "No verdict applied"
    return (
        f"{percent(passed, applicable)} passed ({passed:,} of {applicable:,}; 95% interval {interval_text(interval)})"
    )


def _not_counted(not_applicable: int, errors: int) -> str:
    return f"Not counted: {not_applicable:,} not applicable, {counted(errors, 'judge error')}."


class Explanation(Frozen):
    """What was decided about one subject, and on what evidence.

    `str()` gives the text that `rubricdb why` prints. Fields can be read as attributes or by name.
    """

    id: str
    kind: Kind
    run: str
    status: str
    version: int = 1
    text: str | None = None
    capability: str | None = None
    steps: tuple[int, int] | None = None
    decisions: list[DecisionEntry]
    warnings: list[str] = Field(default_factory=list)
    simulated: bool
    totals: dict[str, Any] | None = None
    judges: list[str] = Field(default_factory=list)
    corrected: list[dict[str, Any]] = Field(default_factory=list)  # Each retirement's rate, by people's labels.
    corrected_lines: list[str] = Field(default_factory=list, exclude=True)
    still_failing: list[str] = Field(default_factory=list)
    more_failing: int = 0  # Among the same verdicts, beyond the newest few that `still_failing` names.
    details: Details = Field(default_factory=dict)  # Empty for a rubric.
    next: str  # The command to type next, less the flags that name the ledger and the run.
    headline: str | None = Field(default=None, exclude=True)
    lines: list[str] = Field(default_factory=list, exclude=True)  # The evidence, where it is not a pass rate.

    def __getitem__(self, name: str) -> Any:
        return self.model_dump(include={name})[name]

    def __str__(self) -> str:
        return self.to_text()

    def to_text(self, flags: str = "") -> str:
        """The whole text. `flags` are added to the command that it suggests, to name the ledger and the run."""
        width = max((len(str(entry.step)) for entry in self.decisions), default=0)
        lines = [self.text] if self.text else []
        lines += self.evidence()
        for entry in self.decisions:
            lines.append(f"step {entry.step:>{width}}  {entry.action:<9} {entry.summary()}")
            lines += [f"{'':<{width + 7}}{line}" for line in entry.change_lines()]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        if self.simulated:
            lines.append(SIMULATED)
        lead = f"Still failing: {', '.join(self.still_failing)}  " if self.still_failing else "Next:"
        lines.append(f"{lead} {with_flags(self.next, flags)}")
        if self.more_failing:
            lines.append(f"And {self.more_failing:,} more   {with_flags(self._list_failing(), flags)}")
        return "\n".join([self.summary(), *("  " + line.replace("\n", "\n    ") for line in lines)])

    def _list_failing(self) -> str:
        """The command that lists all the failures that `still_failing` is the newest of."""
        review = last_review(self.decisions, self.version)
        steps = (review.first_step, review.step) if review else self.steps
        narrowed = {"steps": "{}-{}".format(*steps)} if steps else {}
        return command("rollouts", rubric=self.id, version=str(self.version), outcome="fail", **narrowed)

    def summary(self) -> str:
        return self.headline or self._headline()

    def evidence(self) -> list[str]:
        return [*(self.lines or self._evidence()), *self.corrected_lines]

    def _headline(self) -> str:
        name = f"{self.id} ({self.capability})" if self.capability else self.id
        if self.version > 1:
            name += f", version {self.version},"
        standing = [entry for entry in self.decisions if not entry.overridden and entry.action != "watch"]
        within = f" in steps {self.steps[0]}-{self.steps[1]}" if self.steps else ""
        if not standing:
            return f"{name} is {self.status}. No decision on it is recorded{within}."
        last = standing[-1]
        when = f"at step {last.step} by {author_of(last.actor)}: {last.reason or last.cause}."
        if last.action in _PAST and not self.steps:
            return f"{name} was {_PAST[last.action]} {when}"
        return f"{name} is {self.status}. The last decision{within} was {last.action}, {when}"

    def _evidence(self) -> list[str]:
        """The pass rate behind the last review; or with no review, that of all verdicts."""
        label = "Judges" if len(self.judges) > 1 else "Judge"
        judges = f" {label}: {', '.join(self.judges)}." if self.judges else ""
        review = last_review(self.decisions, self.version)
        if review is not None and review.evidence.keys() >= {"retire_at", "min_applicable", "skill"}:
            rate = _rate(review.passed or 0, review.applicable or 0, review.interval)
            return [
                f"{rate} in {span(review.first_step or 0, review.step)}; {_threshold(review)}.",
                _not_counted(review.not_applicable or 0, review.errors or 0) + judges + _use_of_skill(review.evidence),
                *(self._why_not_retired(review.evidence) if self.status == "active" else ()),
            ]
        totals = self.totals
        if totals is None:
            return []
        when = f"in {span(*self.steps)}" if self.steps else "so far"
        return [
            f"{_rate(totals['passed'], totals['passed'] + totals['failed'], totals['interval'])} {when}.",
            _not_counted(totals["not_applicable"], totals["errors"]) + judges,
        ]

    def _why_not_retired(self, evidence: dict[str, Any]) -> list[str]:
        lines = []
        if "unguided_passed" in evidence:
            passed = evidence["unguided_passed"]
            line = f"Unguided: {passed:,} of {passed + evidence['unguided_failed']:,} passed."
            if lone := ", ".join(evidence.get("guided_by", ())):
                line += f" A skill of no rubric is guidance for all, so none can retire while these are shown: {lone}."
            lines.append(line)
        own = (one for one in self.decisions if one.version == self.version and one.applicable)
        best = max(own, key=lambda one: (one.passed or 0) / (one.applicable or 1), default=None)
        if best and best.applicable and all(one.action != "retire" for one in self.decisions):
            rate = percent(best.passed or 0, best.applicable)
            lines.append(f"Its best window was {rate} in {span(best.first_step or 0, best.step)}: {best.cause}.")
        return lines


def _threshold(review: DecisionEntry) -> str:
    evidence = review.evidence
    if review.cause == "too few verdicts":
        return f"a decision needs {evidence['min_applicable']:,} that apply"
    if review.action == "reinstate":
        return f"the whole interval is below {100 * evidence['reinstate_below']:g}%"
    options = {"retire_on_lower_bound": "at the interval's lower end", "retire_on_unguided": "on unguided rollouts"}
    chosen = [words for name, words in options.items() if evidence.get(name)]
    return ", ".join([f"the threshold is {100 * evidence['retire_at']:g}%", *chosen])


def _use_of_skill(evidence: dict[str, Any]) -> str:
    if evidence["skill"] == "active" and "skill_distilled" in evidence:
        return " Its skill was being distilled, and these rollouts did not see it."
    return {"hidden": " Its skill was hidden.", "active": " Its skill was shown."}.get(evidence["skill"], "")


def last_review(decisions: list[DecisionEntry], version: int) -> DecisionEntry | None:
    """The last review of this version that stands. An earlier version's counts say nothing about its wording."""
    standing = (entry for entry in reversed(decisions) if entry.version == version and not entry.overridden)
    return next((entry for entry in standing if entry.first_step and entry.action != "watch"), None)
