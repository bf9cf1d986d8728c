"""The types of what the audits return: plain dicts, as `--json` prints them. `why` has its own, `Explanation`."""

from typing import Any, NotRequired, TypedDict

from ..reports.checkpoints import CheckpointRow

NOTHING_TO_REPLAY = "There is nothing to check: no rule of a recipe has made a decision here."
LEFT_OUT = "left-out"  # The kind of a row that says what a check did not look at. It is no finding.


class AuditWarning(TypedDict):
    kind: str
    subject: str  # A rubric or a judge; for `LEFT_OUT`, the check.
    message: str
    evidence: dict[str, Any]


class Verification(TypedDict):
    ok: bool
    commits: int
    events: int
    head: str | None
    problems: list[str]


class Mismatch(TypedDict):
    """An event that replay makes otherwise than it was recorded. Each side has the fields that differ."""

    run: str
    branch: int
    step: int
    commit: int
    type: str
    subject: str | None
    recorded: Any
    recomputed: Any


class Replay(TypedDict):
    decisions: int
    mismatches: list[Mismatch]


class Disagreement(TypedDict):
    step: int
    rollout: str
    rubric: str
    version: int
    first: str
    second: str
    first_reason: str | None
    second_reason: str | None


class AgreementFigures(TypedDict):
    pairs: int
    agreement: float | None
    kappa: float | None
    confusion: dict[str, int]  # By the first and the second judge's outcome, such as "pass_fail".
    disagreements: list[Disagreement]


class Agreement(AgreementFigures):
    judges: list[str]
    notes: list[str]


class GroupAgreement(AgreementFigures, total=False):
    """The agreement on one version of a rubric, or in one step."""

    rubric: str
    version: int
    step: int


class Review(TypedDict):
    """A review of a rubric in the window that ends with `step`."""

    step: int
    rubric: str
    action: str | None
    passed: int | None
    applicable: int | None


class WhatIfRow(Review):
    """A review that would have been made. In a difference, `action` is None where only the run made one."""

    version: NotRequired[int]
    first_step: NotRequired[int | None]
    cause: str | None
    recorded: str | None
    estimate: bool


class GateDifference(TypedDict):
    """A group that would have distilled with another weight."""

    step: int
    group: str
    task: str
    gap: float | None
    recorded: float
    weight: float
    estimate: bool


class GateStep(TypedDict):
    """How many of a step's groups distilled, and how many would have."""

    step: int
    groups: int
    recorded: int
    distilled: int


class GateWhatIf(TypedDict):
    settings: dict[str, Any]
    steps: list[GateStep]
    diverges_at_step: int | None
    differences: list[GateDifference]


class WhatIf(TypedDict):
    run: str
    lifecycle: dict[str, Any]
    decisions: list[WhatIfRow]
    diverges_at_step: int | None
    differences: list[WhatIfRow]
    recorded_decisions: int
    left_out: int  # Reviews that are not in `decisions`. None of them had a verdict to go by.
    notes: list[str]
    gate: NotRequired[GateWhatIf]  # Where a setting of the gate was changed.


class AffectedReview(Review):
    version: int
    first_step: int
    from_judge: int


class Impact(TypedDict):
    """What rested on a judge's verdicts in some steps."""

    run: str
    judge: str
    steps: tuple[int, int] | None
    verdicts: int
    replaced: int  # Those with another verdict, which counts once they do not.
    retirements: list[AffectedReview]
    other_decisions: list[AffectedReview]
    updates: list[int]
    checkpoints: list[CheckpointRow]
    last_clean_checkpoint: CheckpointRow | None
    last_clean_step: int | None


class Distrust(Impact):
    """The impact of distrusting a judge. Unless it is a dry run, it has the fields of an edit's result too."""

    dry_run: bool
    notes: list[str]


class Calibration(TypedDict):
    """How one judge errs on one version of a rubric, and the corrected pass rate. What labels cannot tell is None."""

    rubric: str | None  # None, as is the version, in the row that pools the rubrics of one task.
    version: int | None
    judge: str
    labels: int
    sensitivity: float | None
    specificity: float | None
    judged_rate: float | None  # Of the judge's own verdicts, whether or not they count.
    rate: float | None
    low: float | None
    high: float | None
    verdicts: int
    labelled_passes: int  # The labels on what the judge passed.
    labelled_fails: int
    label_steps: list[int] | None  # The first and the last.
    left_out: dict[str, int]
    notes: list[str]


class CorrectedWindow(TypedDict):
    """A judge's pass rate in the steps that led to a retirement, corrected by people's labels."""

    step: int
    first_step: int
    judge: str
    labels: int
    label_steps: list[int]
    carried: bool  # Whether labels of other steps gave the judge's errors, which are assumed to hold in the window.
    sensitivity: float | None
    specificity: float | None
    judged_rate: float
    rate: float | None
    low: float | None
    high: float | None


class JudgeTotals(TypedDict):
    judge: str
    fingerprints: list[str]
    verdicts: int
    errors: int


class DiffSide(TypedDict):
    run: str
    split: str
    simulated: bool
    first_step: int
    last_step: int
    rollouts: int
    tasks: int
    mean_reward: float | None
    mean_tokens: float | None
    mean_chars: float | None
    truncated: float | None  # This and the next three are shares.
    broken_off: float | None
    guided: float | None
    judge_errors: float | None
    judges: list[JudgeTotals]


class PairedReward(TypedDict):
    """Both sides' mean rewards on their common tasks, and the 95% interval of the change."""

    tasks: int
    a: float | None
    b: float | None
    change: float | None
    interval: list[float] | None


class HeldOutReward(PairedReward):
    steps: list[int | None]


class SideRate(TypedDict):
    passed: int
    failed: int
    pass_rate: float | None


class RubricChange(TypedDict):
    id: str
    a: SideRate
    b: SideRate
    change: float | None


class TaskShare(TypedDict):
    task_type: str
    a: float
    b: float


class Diff(TypedDict):
    a: DiffSide
    b: DiffSide
    common_tasks: int
    reward: PairedReward
    held_out: HeldOutReward
    rubrics: list[RubricChange]
    reworded: list[str]
    only_in_a: list[str]
    only_in_b: list[str]
    task_mix: list[TaskShare]
    settings: dict[str, Any] | None  # Each one that differs, with its two values.
