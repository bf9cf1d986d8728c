"""Events, settings and the values that pass between a driver and users' code."""

from .calls import (
    Assessment,
    Case,
    CoachRequest,
    CriteriaRequest,
    Episode,
    Finding,
    Judge,
    Judgement,
    PairRequest,
    Policy,
    RefineRequest,
    Reflector,
    RolloutRequest,
    ScoreRequest,
)
from .errors import (
    BadInput,
    Conflict,
    DamagedLedger,
    DriverReplaced,
    LedgerUnreachable,
    NewerFormat,
    RubricdbError,
    RunStopped,
)
from .facts import Rollout, Rubric, Skill, Task, Verdict
from .pair import Pair, ProposedPair
from .settings import JudgingSettings

__all__ = [
    "Assessment",
    "BadInput",
    "Case",
    "CoachRequest",
    "Conflict",
    "CriteriaRequest",
    "DamagedLedger",
    "DriverReplaced",
    "Episode",
    "Finding",
    "Judge",
    "Judgement",
    "JudgingSettings",
    "LedgerUnreachable",
    "NewerFormat",
    "Pair",
    "PairRequest",
    "Policy",
    "ProposedPair",
    "RefineRequest",
    "Reflector",
    "Rollout",
    "RolloutRequest",
    "Rubric",
    "RubricdbError",
    "RunStopped",
    "ScoreRequest",
    "Skill",
    "Task",
    "Verdict",
]
