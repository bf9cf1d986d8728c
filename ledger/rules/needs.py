"""Requests from the rules to the driver, for what a step still lacks. The driver records the answer and asks again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...schemas.decisions import GuidanceChosen
from ...schemas.event import Event
from ...schemas.facts import Skill
from ...schemas.values import Role, Split
from .values import RubricKey

Phase = Literal["select", "guide", "propose", "draft", "gate", "advantages", "finish"]
Purpose = Literal["add", "refine", "contrast", "elicit", "merge", "coach", "task", "skill"]


class WantedRollout(NamedTuple):
    id: str
    group: str
    task: str
    guidance: GuidanceChosen | None = None
    role: Role = "policy"
    parent: str | None = None


class WantedJudging(NamedTuple):
    rollout: str
    rubrics: list[RubricKey]
    diagnose: bool


class WantedProposal(NamedTuple):
    """A request to the reflector, which reads `rollouts` or their diagnoses. `details` depend on the purpose."""

    purpose: Purpose
    subject: str | None
    rollouts: list[str]
    limit: int = 1
    task: str = ""
    details: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Rollouts:
    wanted: list[WantedRollout]
    split: Split = "train"


@dataclass(frozen=True)
class Judging:
    wanted: list[WantedJudging]


@dataclass(frozen=True)
class Proposals:
    wanted: list[WantedProposal]


@dataclass(frozen=True)
class Scores:
    """A request for the policy's likelihood of each skill after each task."""

    tasks: list[str]
    skills: list[Skill]
    max_tokens: int


@dataclass(frozen=True)
class Decisions:
    """Events that the rules have decided on, to be committed under this phase of the step."""

    phase: Phase
    step: int
    events: list[Event]


Need = Rollouts | Judging | Proposals | Scores | Decisions


def asks_the_policy(need: Need) -> bool:
    """Whether meeting it samples from the policy, which also writes skills."""
    return isinstance(need, Rollouts) or (
        isinstance(need, Proposals) and any(one.purpose == "skill" for one in need.wanted)
    )
