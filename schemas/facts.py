"""Events that say what happened. Whatever a model answered is one of these."""

from hashlib import sha256
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from .event import Event
from .tokens import Flags, Floats, HasTokens, TokenIds
from .values import (
    GENERAL,
    Bulk,
    Count,
    JsonObject,
    JsonObjects,
    Name,
    Outcome,
    Placement,
    Role,
    Source,
    Split,
    Text,
    Version,
    to_json,
)


class DriverClaimed(Event):
    """A process took the lease to drive the run. `number` is its fencing token."""

    tag = "driver_claimed"
    table = "driver_claims"

    number: Version
    nonce: str  # Two rivals' claims must differ, or the second would pass for a retry of the first.


class RunStarted(Event):
    """A run's first event. One that was recorded or imported has no settings."""

    tag = "run_started"
    table = "runs"

    source: Source
    package_version: str
    recipe: str | None = None
    seed: int | None = None
    judges: list[str] = Field(default_factory=list)
    settings: JsonObject | None = None


class SettingsChanged(Event):
    """The settings that hold from the next batch on."""

    tag = "settings_changed"
    table = "settings_changes"

    package_version: str
    recipe: str
    judges: list[str]
    settings: JsonObject
    changes: JsonObject  # Dotted name: [old, new].


class PathImported(Event):
    """A file or folder that an import took facts from. They are in the same commit."""

    tag = "path_imported"
    table = "imports"

    path: Text
    format: str
    package_version: str


class LedgerRedacted(Event):
    """Says that the commits before it are another ledger's, with text masked. It omits the pattern, which may be
    secret.
    """

    tag = "ledger_redacted"
    table = "redactions"

    source_head: str
    source_commits: Count
    texts: Count  # Different ones, each with a mask of its own.
    rollouts: Count
    fields: list[str]  # As TABLE.FIELD.
    package_version: str


class RunLabelled(Event):
    """A person archived or restored a run, or added or removed the tag `label`. No rule reads it."""

    tag = "run_labelled"
    table = "run_labels"

    action: Literal["archive", "restore", "tag", "untag"]
    label: Name | None = None
    actor: Name
    reason: Text | None = None


class Task(Event):
    """Something for the policy to do. With no `id`, it gets one from its content."""

    tag = "task"
    table = "tasks"

    id: Name = ""
    prompt: Text = ""
    answer: Text | None = None
    messages: JsonObjects | None = None
    types: list[Name] = Field(default_factory=list)
    typed_by: Text | None = None  # The typer and its fingerprint, where a model gave the types.
    environment: Text | None = None
    data: JsonObject = Field(default_factory=dict)
    parent: Name | None = None  # The Generator's rollout that wrote it.
    actor: Text | None = None

    @model_validator(mode="after")
    def _name_by_content(self) -> Self:
        if not self.id:
            content = to_json([self.prompt, self.answer, self.messages, sorted(self.data.items())])
            self._derive("id", "t-" + sha256(content.encode()).hexdigest()[:12])
        return self


class Rubric(Event):
    """The wording of one version of a rubric. A decision puts it in the pool."""

    tag = "rubric"
    table = "rubrics"
    type_version = 2

    id: Name
    version: Version = 1
    title: Text = ""
    criterion: Text = ""
    condition: Text = ""
    rule: Text = ""
    capability: Name = GENERAL
    weight: float = 1.0  # Below 0, the criterion describes a fault. A pass still means the desired behaviour.
    call: JsonObject | None = None  # The `name` and `arguments` of a tool call that is expected.
    task: Name | None = None
    origin: Name | None = None  # The id that it was proposed under, if an earlier rubric had taken that.
    actor: Text | None = None
    tags: list[Name] = Field(default_factory=list)  # For reports. They are no part of the wording, and may change.

    @property
    def full_id(self) -> str:
        """The id as reports name it, such as `t/1`, also for a judge function, to which `id` is the author's `1`."""
        return getattr(self.id, "full", self.id)


class Skill(Event):
    """The wording of one version of a skill. A decision puts it in the pool."""

    tag = "skill"
    table = "skills"

    id: Name
    version: Version = 1
    text: Text
    rubric: Name | None = None
    actor: Text | None = None


def is_policys_reply(message: dict[str, Any]) -> bool:
    """False also for a reply that the gateway has marked: one that an agent wrote itself, or never received."""
    return message.get("role") == "assistant" and False not in (message.get("sampled"), message.get("received"))


class Rollout(Event, HasTokens):
    """One attempt at a task. `reward` is the environment's alone; `error` says why an attempt has none."""

    tag = "rollout"
    table = "rollouts"

    step: Count = 1
    id: Name
    task: Name
    group: Name | None = None
    split: Split = "train"
    arm: Literal["plain", "guided"] = "plain"
    role: Role = "policy"
    parent: Name | None = None
    policy: Name | None = None
    policy_version: Count | None = None
    skills: list[Name] = Field(default_factory=list)
    skill_versions: list[Version] = Field(default_factory=lambda: [])
    reward: float | None = None
    terms: dict[str, float] | None = None  # Further measures from the environment, for a reward to weigh.
    error: Text | None = None
    truncated: bool = False
    generated_tokens: Count | None = None
    generated_chars: Count | None = None  # A length for rollouts that have no tokens.
    placement: Placement | None = None
    prompt_messages: Count | None = None  # How many of the messages came before the policy's first.
    imported_from: Text | None = None  # The file, and the place in it.
    details: Annotated[JsonObject | None, Bulk] = None  # What another tool noted, and no other field holds.
    guidance: Annotated[Text | None, Bulk] = None
    messages: Annotated[JsonObjects, Bulk] = Field(default_factory=lambda: [])
    tools: Annotated[JsonObjects | None, Bulk] = None
    plain_prompt_ids: Annotated[TokenIds | None, Bulk] = None  # The prompt without its scaffold.
    token_ids: Annotated[TokenIds | None, Bulk] = None
    loss_mask: Annotated[Flags | None, Bulk] = None
    logprobs: Annotated[Floats | None, Bulk] = None

    @model_validator(mode="after")
    def _check_and_count(self) -> Self:
        if self.step == 0 and self.split == "train":
            raise ValueError("steps count from 1; only an evaluation before training has step 0")
        self._check_tokens()
        if self.generated_tokens is None and (mask := self.array("loss_mask")) is not None:
            self._derive("generated_tokens", int(np.count_nonzero(mask)))
        if self.generated_chars is None:
            replies = list(filter(is_policys_reply, self.played))
            parts = [part for reply in replies for part in (reply.get("content"), reply.get("tool_calls")) if part]
            if replies:
                lengths = [len(part if isinstance(part, str) else to_json(part)) for part in parts]
                self._derive("generated_chars", sum(lengths))
        return self

    @property
    def played(self) -> list[dict[str, Any]]:
        """The messages after the prompt, whose examples may hold replies and tool calls of their own."""
        return self.messages[self.prompt_messages or 0 :]

    @property
    def answer(self) -> str:
        """The text of the policy's last message."""
        replies = list(filter(is_policys_reply, self.messages))
        content = replies[-1].get("content") if replies else None
        return content if isinstance(content, str) else ""


def _outcome_of_bool(value: Any) -> Any:
    if isinstance(value, bool):
        return "pass" if value else "fail"
    return value


class Verdict(Event):
    """One judge's view of one rollout on one rubric. Its branch, step and split are the rollout's."""

    tag = "verdict"
    table = "verdicts"

    rollout: Name
    rubric: Name
    version: Version | None = None  # If left out: that which the rollout was judged on, else the newest.
    outcome: Annotated[Outcome, BeforeValidator(_outcome_of_bool)]
    judge: Name = "default"
    fingerprint: Text | None = None
    split: Split = "train"
    score: Annotated[float, Field(ge=0, le=1)] | None = None
    reason: Text | None = None
    cause: Text | None = None
    shortened_by: Count | None = None  # Characters of the transcript that the judge was not shown.
    second_opinion: bool | None = None  # Of a person's verdict: it counts only where no judge's does.
    raw: Annotated[Text | None, Bulk] = None


Fact = Task | Rubric | Rollout | Verdict  # What comes from outside a driver.


class Diagnosis(Event):
    """The faults and good strategies that a judge saw in a rollout and that no rubric covers."""

    tag = "diagnosis"
    table = "diagnoses"

    rollout: Name
    judge: Name
    faults: Count = 0
    strategies: Count = 0
    error: Text | None = None
    items: Annotated[JsonObjects, Bulk] = Field(default_factory=lambda: [])


class Proposal(Event):
    """What a reflector, a coach or the policy proposed, valid or not. A rule decides what becomes of it."""

    tag = "proposal"
    table = "proposals"

    purpose: str
    subject: Name | None = None
    author: Text
    rollouts: list[Name] = Field(default_factory=list)
    items: JsonObjects = Field(default_factory=lambda: [])
    error: Text | None = None


class SkillsScored(Event):
    """How likely the policy finds each skill after a task's question: summed log-probabilities, over so many tokens."""

    tag = "skills_scored"
    table = "skill_scores"

    task: Name
    split: Split = "train"
    skills: list[Name]
    skill_versions: list[Version]
    logprobs: list[float]
    tokens: list[Count]


class ModelCall(Event):
    """One request to a model behind a URL, with its raw reply. `subject` is a rollout, a rubric or a task."""

    tag = "model_call"
    table = "model_calls"

    judge: Name = "default"
    purpose: str
    subject: Name | None = None
    fingerprint: Text
    model: Text | None = None  # As the server names it.
    attempt: Version = 1
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    seconds: float = 0.0
    error: Text | None = None
    raw: Annotated[Text | None, Bulk] = None


class StepOffered(Event):
    """The driver asked workers for the rollouts of a step's latest round of tasks, which is numbered `refill`.

    `weights` is the name that the vLLM servers know that version by: an adapter's, or their weight version.
    """

    tag = "step_offered"
    table = "offers"

    refill: Count
    policy_version: Count
    weights: Text


class GroupClaimed(Event):
    """A worker began to play a group, or is still playing it."""

    tag = "group_claimed"
    table = "group_claims"

    group: Text
    worker: Text


class StepTrained(Event):
    """A step finished, with or without an optimizer update."""

    tag = "step_trained"
    table = "steps"

    policy_version: Count  # Optimizer updates so far.
    rollouts: Count
    loss: float | None = None
    metrics: JsonObject = Field(default_factory=dict)


class CheckpointSaved(Event):
    """The weights and the trainer's state were saved. `head` is the log's chain hash at that moment."""

    tag = "checkpoint_saved"
    table = "checkpoints"

    policy_version: Count
    head: str
    path: Text | None = None
    in_ledger: bool = False  # Then `path` is relative, so that the ledger's folder can move.
    weights_sha256: Text | None = None
    state: Annotated[JsonObject | None, Bulk] = None
