"""What a step can lack. The driver gets it, records it, and asks again."""

from dataclasses import dataclass
from typing import NamedTuple

from ...schemas.decisions import GuidanceChosen
from ...schemas.event import Event
from .view import RubricKey


class WantedRollout(NamedTuple):
    id: str
    group: str
    task: str
    guidance: GuidanceChosen | None = None


class WantedJudging(NamedTuple):
    rollout: str
    rubrics: list[RubricKey]
    diagnose: bool


class WantedProposal(NamedTuple):
    """`rollouts` are those whose diagnoses the reflector is to read."""

    purpose: str
    subject: str | None
    rollouts: list[str]
    limit: int = 1


@dataclass(frozen=True)
class Rollouts:
    wanted: list[WantedRollout]


@dataclass(frozen=True)
class Judging:
    wanted: list[WantedJudging]


@dataclass(frozen=True)
class Proposals:
    wanted: list[WantedProposal]


@dataclass(frozen=True)
class Decisions:
    """The rules have decided, and the events wait to be recorded under this phase."""

    phase: str
    step: int
    events: list[Event]


Need = Rollouts | Judging | Proposals | Decisions
