"""What the calls that write return: edits, `rejudge`, `evaluate`, exports and copies. Each is what `--json` prints."""

from typing import TypedDict

from .rubrics import PassRate
from .stats import Stats


class Change(TypedDict):
    kind: str
    id: str
    version: int
    action: str


class _Signed(TypedDict):
    run: str
    step: int
    actor: str
    reason: str
    notes: list[str]


class Edited(_Signed):
    changes: list[Change]
    driven: bool


class Trusted(Edited):
    judge: str
    steps: tuple[int, int] | None


class VerdictSet(_Signed):
    rollout: str
    rubric: str
    version: int
    outcome: str
    before: dict[str, str] | None  # The judge and outcome of the verdict that counted until now.


class Rejudged(TypedDict):
    run: str
    judge: str
    rollouts: int
    verdicts: int
    errors: int
    skipped: int
    notes: list[str]


class HeldOutRubric(PassRate):
    id: str
    version: int
    status: str


class Retention(PassRate):
    id: str
    version: int
    retired_at_step: int
    threshold: float
    retained: bool | None


class Evaluated(Stats):
    run: str
    step: int
    split: str
    rubrics: list[HeldOutRubric]
    retention: list[Retention]
    problems: list[str]


class Exported(TypedDict):
    path: str
    rows: int


class DatasetExported(Exported):
    kind: str
    ranked_by: str | None  # "reward", "verdicts" or "rubric". SFT ranks nothing.
    good: int | None  # Of KTO's rows, those whose label is true.
    left_out: dict[str, int]  # Rollouts, by cause.


class PoolExported(TypedDict):
    run: str
    path: str
    rubrics: int
    skills: int


class SkillsExported(TypedDict):
    run: str
    path: str
    skills: int
    files: list[str]
    stale: list[str]  # Files of an earlier export, whose skills the run no longer has.


class Redacted(TypedDict):
    texts: int
    rollouts: int
    fields: list[str]


class Copied(TypedDict):
    source: str
    destination: str
    commits: int
    added: int
    events: int
    head: str
    source_head: str
    checkpoints: list[str]
    redacted: Redacted | None
