"""What a driver asks of a policy, a judge and a reflector, and what they answer."""

import math
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, Self, runtime_checkable

from pydantic import Field, model_validator

from .facts import ModelCall, Rollout, Rubric, Skill, Task
from .pair import ProposedPair
from .settings import JudgingSettings, RolloutSettings
from .tokens import Flags, Floats, HasTokens, TokenIds
from .values import (
    Count,
    Frozen,
    JsonObject,
    JsonObjects,
    Name,
    Outcome,
    Placement,
    Role,
    Split,
    Text,
    is_dict,
)

MAX_FINDINGS = 5  # Of each kind, in one diagnosis.
PLAIN_PROMPT = "plain_prompt"  # The key, in an episode's details, of its opening messages without the guidance.
PLAIN_LENGTHS = "plain_lengths"  # There too, of how many of the `plain_prompt_ids` come before each reply.
VERIFIER_TESTS = "verifier_tests"  # There too, of each test's `name`, `outcome`, `reason` and `cause`.


@dataclass(frozen=True)
class RolloutRequest:
    """Asks the policy for one rollout. `seed` is its own, and `group_seed` its group's (for the same task).

    `policy_version` names the weights that are to sample it, by the number of steps that have updated them.
    """

    id: str
    task: Task
    step: int
    split: Split
    seed: int
    group_seed: int
    guidance: str
    settings: RolloutSettings
    role: Role = "policy"
    placement: Placement = "system"
    policy_version: int = 0


@dataclass(frozen=True)
class ScoreRequest:
    """Asks how likely the policy finds each text as its reply to the task, over the first `max_tokens` tokens."""

    task: Task
    texts: Sequence[str]
    max_tokens: int


TokenLogprobs = Sequence[Sequence[Sequence[float]]]  # For each request, for each of its texts, for each token.
Scorer = Callable[[Sequence[ScoreRequest]], TokenLogprobs | Awaitable[TokenLogprobs]]


class Episode(HasTokens):
    """A policy's answer to one request. The three token lists cover the whole sequence, the prompt too."""

    messages: JsonObjects = Field(default_factory=lambda: [])
    reward: float | None = None
    error: Text | None = None
    truncated: bool = False
    token_ids: TokenIds | None = None
    loss_mask: Flags | None = None
    logprobs: Floats | None = None
    generated_tokens: Count | None = None  # Where there is no loss_mask to count them in.
    terms: dict[str, float] | None = None
    tools: JsonObjects | None = None
    prompt_messages: Count | None = None
    plain_prompt_ids: TokenIds | None = None
    details: JsonObject | None = None

    @model_validator(mode="before")
    @classmethod
    def _no_reward_from_a_failure(cls, values: Any) -> Any:
        if not is_dict(values):
            return values
        values = values | {"error": values.get("error") or None}
        reward = values.get("reward")
        if reward is None or values["error"]:
            return values | {"reward": None}
        if hasattr(reward, "__float__") and not math.isfinite(reward):
            return values | {"reward": None, "error": f"the reward was {float(reward)}"}
        return values

    @model_validator(mode="after")
    def _tokens_line_up(self) -> Self:
        self._check_tokens()
        return self


Episodes = Sequence[Episode | Mapping[str, Any]]
EpisodeStream = Iterator[tuple[RolloutRequest, Episode | Mapping[str, Any]]]  # In the order in which they end.
Policy = Callable[[Sequence[RolloutRequest]], Episodes | Awaitable[Episodes] | EpisodeStream]


class Judgement(NamedTuple):
    """A judge's answer on one rubric. For an `error`, `reason` is the cause."""

    outcome: Outcome
    reason: str | None = None
    score: float | None = None


class Finding(NamedTuple):
    """One item of a diagnosis. `candidate` is the id of the reflector's candidate rubric that it is about."""

    kind: Literal["fault", "strategy"]
    tag: str
    text: str
    candidate: str | None = None
    signals: Sequence[str] = ()
    related: Sequence[str] = ()


@dataclass(frozen=True)
class Case:
    """A rollout to judge on `rubrics`. If `diagnose`, also say what it shows beyond `pool`, such as `candidates`.

    `better` is a rollout of the same task with a higher reward, to diagnose it against. With `hides_media`, a model
    is not sent the bytes of inline images and the like.
    """

    task: Task
    rollout: Rollout
    rubrics: Sequence[Rubric]
    diagnose: bool = False
    candidates: Sequence[Rubric] = ()
    pool: Sequence[Rubric] = ()
    style: JudgingSettings = field(default_factory=JudgingSettings)
    better: Rollout | None = None
    hides_media: bool = False


@dataclass(frozen=True)
class Assessment:
    """A judge's answer to one case: its judgements by rubric id. A rubric that is left out goes to the next judge."""

    judgements: Mapping[str, Judgement] = field(default_factory=dict[str, Judgement])
    findings: Sequence[Finding] = ()
    diagnosis_error: str | None = None
    calls: Sequence[ModelCall] = ()
    shortened_by: int = 0


@runtime_checkable
class Judge(Protocol):
    """Assesses rollouts, a batch at a time. Its `fingerprint` changes whenever its answers might."""

    @property
    def fingerprint(self) -> str: ...

    def assess(self, cases: Sequence[Case]) -> Sequence[Assessment]: ...


AnyJudge = Judge | Callable[..., Any]


class Summary(NamedTuple):
    """What a diagnosed rollout was asked to do, and the skills that it was shown."""

    task: str
    types: Sequence[str]
    skills: Sequence[str]


class Failure(NamedTuple):
    """A rollout that failed a rubric despite its skill."""

    reward: float | None
    reason: str | None  # The judge's, for failing the rubric.


@dataclass
class Notes:
    """A reflector's model calls and omissions. They are recorded even if it then raises."""

    calls: list[ModelCall] = field(default_factory=list[ModelCall])
    unread: set[str] = field(default_factory=set[str])  # Rollouts whose diagnoses it had no room for.


@dataclass(frozen=True)
class PairRequest:
    """Asks for up to `limit` pairs, new beside `pool`. It holds no reward and no transcript."""

    diagnoses: Mapping[str, Sequence[Finding]]
    pool: Sequence[Rubric]
    limit: int
    summaries: Mapping[str, Summary] = field(default_factory=dict[str, Summary])
    notes: Notes = field(default_factory=Notes)


@dataclass(frozen=True)
class RefineRequest:
    """Asks for a more concrete skill. `failures` are the findings on rollouts that saw it and still failed."""

    rubric: Rubric
    skill: Skill
    failures: Mapping[str, Sequence[Finding]]
    outcomes: Mapping[str, Failure] = field(default_factory=dict[str, Failure])
    notes: Notes = field(default_factory=Notes)


@dataclass(frozen=True)
class CriteriaRequest:
    """Asks for up to `limit` criteria beside `rubrics`: those that tell `rollouts` apart, or `criteria` merged."""

    task: Task
    rubrics: Sequence[Rubric]
    limit: int
    rollouts: Sequence[Rollout] = ()
    criteria: Sequence[Mapping[str, Any]] = ()
    notes: Notes = field(default_factory=Notes)
    style: JudgingSettings = field(default_factory=JudgingSettings)


@dataclass(frozen=True)
class CoachRequest:
    """Asks for a memory that would help the next attempts. Each of `attempts` is a reward, and how it came about."""

    task: Task
    role: Role
    attempts: Sequence[Mapping[str, Any]]
    temperature: float
    max_tokens: int
    notes: Notes = field(default_factory=Notes)


Proposed = Sequence[ProposedPair | Mapping[str, Any]]


@runtime_checkable
class Reflector(Protocol):
    """Proposes rubrics with their skills from diagnoses, and refines skills.

    Where its methods are async, the calls of one step run concurrently. Some parts need more methods, as `LlmReflector`
    has them: `contrast`, `elicit`, `merge` and `coach`.
    """

    @property
    def label(self) -> str: ...

    @property
    def candidates(self) -> Sequence[Rubric]: ...

    def propose(self, request: PairRequest) -> Proposed | Awaitable[Proposed]: ...

    def refine(self, request: RefineRequest) -> str | Awaitable[str | None] | None: ...


class TaskType(Frozen):
    id: Name
    definition: Text
    includes: Text = ""
    excludes: Text = ""


class Typing(NamedTuple):
    """The types that a typer gave one task, or why it gave none."""

    types: Sequence[str]
    error: str | None
    calls: Sequence[ModelCall]


class Typer(Protocol):
    """Classifies tasks into types, which the adaptive sampler draws by."""

    @property
    def label(self) -> str:
        """Changes whenever its answers might."""
        ...

    def type_tasks(self, tasks: Sequence[Task]) -> Sequence[Typing]: ...
