"""What `grade`, `discover` and `rubric try` return. Each is what `--json` prints."""

from typing import TypedDict


class Graded(TypedDict):
    """The counts of one call. Those of a dry run are estimates."""

    run: str
    rubrics: list[str]
    rollouts: int
    verdicts: int
    errors: int
    requests: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None  # None unless the judges have prices.
    skipped: int  # Verdicts that were there already.
    left: int  # Rollouts that the limit or the budget left for another call.
    over_budget: bool
    dry_run: bool
    notes: list[str]


class Candidate(TypedDict):
    """A proposed rubric, and how it did on rollouts that it was not proposed from."""

    id: str
    criterion: str
    condition: str
    rule: str
    capability: str
    weight: float
    skill: str
    examples: list[str]  # Rollouts that have the fault.
    tried: int
    applicable: int
    failed: int
    errors: int
    reward_if_passed: float | None
    reward_if_failed: float | None
    correlation: float | None  # Of passing with the reward.
    merged: list[str]  # The criteria of its near-duplicates.


class WordingFigures(TypedDict):
    """How a judge's verdicts under one wording compare with people's labels."""

    criterion: str
    agreed: int
    agreement: float | None  # Over the labels, so a verdict that is missing counts against it.
    sensitivity: float | None
    specificity: float | None
    kappa: float | None
    not_applicable: int
    errors: int


class ChangedVerdict(TypedDict):
    rollout: str
    label: str
    current: str
    candidate: str
    reason: str | None  # The judge's, under the candidate.


class Tried(TypedDict):
    rubric: str
    version: int
    judge: str
    labels: int
    current: WordingFigures
    candidate: WordingFigures
    changed: list[ChangedVerdict]
    mended: int
    broken: int
    requests: int
    notes: list[str]
