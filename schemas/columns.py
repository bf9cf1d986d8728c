"""Every event type, and the columns that store it. The log and the database both derive theirs from here."""

from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from . import decisions, facts
from .event import Event
from .values import Bulk

# A commit holds its events in this order, so a rubric's wording comes before the decision that adds it.
EVENT_TYPES: tuple[type[Event], ...] = (
    facts.DriverClaimed,
    facts.RunStarted,
    decisions.BranchStarted,
    facts.SettingsChanged,
    facts.PathImported,
    facts.Task,
    decisions.TaskPoolReplaced,
    facts.Rubric,
    facts.Skill,
    decisions.BatchSelected,
    facts.SkillsScored,
    decisions.GuidanceChosen,
    facts.StepOffered,
    facts.GroupClaimed,
    facts.Rollout,
    facts.Verdict,
    facts.Diagnosis,
    facts.Proposal,
    facts.ModelCall,
    decisions.GateDecided,
    decisions.AdvantagesAssigned,
    decisions.RubricDecided,
    decisions.SkillDecided,
    decisions.TrustDecided,
    decisions.PrioritiesUpdated,
    facts.StepTrained,
    facts.CheckpointSaved,
    facts.RunLabelled,
    facts.LedgerRedacted,
)
EVENT_TYPE_BY_TAG = {event_type.tag: event_type for event_type in EVENT_TYPES}
COMMON_FIELDS = tuple(Event.model_fields)

Kind = Literal["text", "integer", "float", "boolean", "time", "json"]
_KINDS: dict[Any, Kind] = {str: "text", int: "integer", float: "float", bool: "boolean", datetime: "time"}


class Column(NamedTuple):
    name: str
    kind: Kind
    is_list: bool = False
    bulk: bool = False

    @property
    def holds_tokens(self) -> bool:
        return self.bulk and self.is_list


POSITION_COLUMNS = (Column("commit", "integer"), Column("row", "integer"))
COMMIT_COLUMNS = (
    Column("number", "integer"),
    Column("key", "text"),
    Column("seal", "text"),
    Column("chain", "text"),
    Column("events", "integer"),
)
# How many verdicts of each outcome a commit holds. `repeats`: one of them, or another of that step and rubric
# version so far, may share its rollout with a second.
TALLY_TABLE = "verdict_tallies"
TALLY_KEYS = ("commit", "run", "branch", "step", "split", "rubric", "version", "judge")
TALLY_COLUMNS = (
    *(Column(name, "text" if name in ("run", "split", "rubric", "judge") else "integer") for name in TALLY_KEYS),
    *(Column(name, "integer") for name in ("passed", "failed", "not_applicable", "errors")),
    Column("repeats", "boolean"),
)


def _bare(annotation: Any) -> Any:
    """A field's type without its constraints and its None."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _bare(get_args(annotation)[0])
    if origin in (Union, UnionType):
        (inner,) = (member for member in get_args(annotation) if member is not NoneType)
        return _bare(inner)
    return str if origin is Literal else annotation


def _column(name: str, annotation: Any, bulk: bool) -> Column:
    bare = _bare(annotation)
    item = _bare(get_args(bare)[0]) if get_origin(bare) is list else None
    if item in _KINDS:
        return Column(name, _KINDS[item], True, bulk)
    return Column(name, _KINDS.get(bare, "json"), False, bulk)


@cache
def columns_of(event_type: type[Event], *, bulk: bool) -> tuple[Column, ...]:
    """An event type's columns, with or without the bulk ones."""
    columns = (
        _column(name, field.annotation, Bulk in field.metadata) for name, field in event_type.model_fields.items()
    )
    return tuple(column for column in columns if bulk or not column.bulk)


@cache
def bulk_columns(event_type: type[Event]) -> tuple[Column, ...]:
    return tuple(column for column in columns_of(event_type, bulk=True) if column.bulk)


def database_tables() -> dict[str, tuple[Column, ...]]:
    tables = {kind.table: POSITION_COLUMNS + columns_of(kind, bulk=False) for kind in EVENT_TYPES}
    return tables | {"commits": COMMIT_COLUMNS, TALLY_TABLE: TALLY_COLUMNS}
