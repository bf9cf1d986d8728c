"""The answer to `why`, as values and as text."""

import shlex
from typing import Any, Literal

from pydantic import Field

from ...schemas.values import CONFIG_ACTOR, Frozen, is_rule

_PAST = {"retire": "retired", "reinstate": "reinstated"}


class Moment(Frozen):
    """One decision. A review has counts, over the steps from `first_step` to `step`."""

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
    told: str | None = Field(default=None, exclude=True)  # What `summary` says, where the evidence has its own words.

    def summary(self) -> str:
        if self.overridden:
            return "overridden by a person"
        if self.told:
            return self.told
        if self.applicable is not None:
            return percent(self.passed or 0, self.applicable) if self.applicable else "no verdict applied"
        if examples := self.evidence.get("examples"):
            count = self.evidence["with_fault"]
            rollouts = f"{count} rollout{'s' * (count != 1)}"
            return f"from {rollouts} with the fault, such as {examples[0]}; proposed by {self.evidence['proposed_by']}"
        return f"by {_who(self.actor)}: {self.reason or self.cause}"


def percent(passed: int, applicable: int) -> str:
    return f"{100 * passed / applicable:.1f}%"


def _who(actor: str) -> str:
    return f"rule {actor}" if is_rule(actor) else "the config" if actor == CONFIG_ACTOR else actor


def _rate(passed: int, applicable: int, interval: list[float] | None) -> str:
    if not applicable or interval is None:
        return "No verdict applied"
    low, high = (f"{100 * bound:.1f}" for bound in interval)
    return f"{percent(passed, applicable)} passed ({passed:,} of {applicable:,}; 95% interval {low} to {high})"


def _not_counted(not_applicable: int, errors: int) -> str:
    return f"Not counted: {not_applicable:,} not applicable, {errors:,} judge error{'s' * (errors != 1)}."


class Explanation(Frozen):
    """`str()` gives the text that `rubricdb why` prints. Fields can be read as attributes or by name."""

    id: str
    kind: Literal["rubric", "skill", "gate", "task"]
    run: str
    status: str
    version: int = 1
    text: str | None = None
    capability: str | None = None
    steps: tuple[int, int] | None = None
    decisions: list[Moment]
    warnings: list[str] = Field(default_factory=list)
    simulated: bool
    totals: dict[str, Any] | None = None
    judges: list[str] = Field(default_factory=list)
    still_failing: list[str] = Field(default_factory=list)
    details: dict[str, Any] = Field(default_factory=dict)  # Of a gate, a library's skill or a task.
    headline: str | None = Field(default=None, exclude=True)
    lines: list[str] = Field(default_factory=list, exclude=True)  # The evidence, where it is not a pass rate.

    def __getitem__(self, name: str) -> Any:
        return self.model_dump(include={name})[name]

    def __str__(self) -> str:
        return self.to_text()

    def to_text(self, flags: str = "") -> str:
        """`flags` are what the command that it suggests needs, to find the ledger and the run."""
        width = max((len(str(moment.step)) for moment in self.decisions), default=0)
        lines = [self.text] if self.text else []
        lines += self.lines or self._evidence()
        lines += [f"step {m.step:>{width}}  {m.action:<9} {m.summary()}" for m in self.decisions]
        if self.still_failing:
            command = f"rubricdb show {shlex.quote(self.still_failing[0])}{flags}"
            lines.append(f"Still failing: {', '.join(self.still_failing)}   {command}")
        lines += [f"Warning: {warning}" for warning in self.warnings]
        if self.simulated:
            lines.append("This run is simulated: no real model or judge took part.")
        return "\n".join([self.headline or self._headline(), *("  " + line.replace("\n", "\n    ") for line in lines)])

    def _headline(self) -> str:
        name = f"{self.id} ({self.capability})" if self.capability else self.id
        name += f", version {self.version}," * (self.version > 1)
        standing = [moment for moment in self.decisions if not moment.overridden]
        within = f" in steps {self.steps[0]}-{self.steps[1]}" if self.steps else ""
        if not standing:
            return f"{name} is {self.status}. No decision on it is recorded{within}."
        last = standing[-1]
        when = f"at step {last.step} by {_who(last.actor)}: {last.reason or last.cause}."
        if last.action in _PAST and not self.steps:
            return f"{name} was {_PAST[last.action]} {when}"
        return f"{name} is {self.status}. The last decision{within} was {last.action}, {when}"

    def _evidence(self) -> list[str]:
        judges = f" Judge{'s' * (len(self.judges) > 1)}: {', '.join(self.judges)}." if self.judges else ""
        review = last_review(self.decisions, self.version)
        if review is not None and review.evidence.keys() >= {"retire_at", "min_applicable", "skill"}:
            evidence = review.evidence
            steps = (
                f"steps {review.first_step}-{review.step}"
                if review.first_step != review.step
                else f"step {review.step}"
            )
            threshold = f"the threshold is {100 * evidence['retire_at']:g}%"
            if review.cause == "too few verdicts":
                threshold = f"a decision needs {evidence['min_applicable']:,} that apply"
            skill = {"hidden": " Its skill was hidden.", "active": " Its skill was shown."}.get(evidence["skill"], "")
            if evidence["skill"] == "active" and "skill_distilled" in evidence:
                skill = " Its skill was being distilled, and these rollouts did not see it."
            return [
                f"{_rate(review.passed or 0, review.applicable or 0, review.interval)} in {steps}; {threshold}.",
                _not_counted(review.not_applicable or 0, review.errors or 0) + judges + skill,
            ]
        if (totals := self.totals) is not None:
            return [
                f"{_rate(totals['passed'], totals['passed'] + totals['failed'], totals['interval'])} so far.",
                _not_counted(totals["not_applicable"], totals["errors"]) + judges,
            ]
        return []


def last_review(decisions: list[Moment], version: int) -> Moment | None:
    """Of this version: an earlier one's counts say nothing about today's wording."""
    standing = (moment for moment in reversed(decisions) if moment.version == version and not moment.overridden)
    return next((moment for moment in standing if moment.first_step), None)
