"""Archiving and tagging runs."""

from collections.abc import Callable, Sequence
from typing import Literal

from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import RunLabelled
from ..projections.database import Database
from ..reports.runs import RunRow, find_run
from ..writer import RunWriter, checked_name
from .transaction import checked_reason, person_named

Action = Literal["archive", "restore", "tag", "untag"]


def set_archived(database: Database, run: str, action: Action, reason: str | None, by: str | None) -> RunRow:
    def changes(row: RunRow) -> list[str | None]:
        return [] if row["archived"] == (action == "archive") else [None]

    return _commit(database, run, action, changes, reason, by)


def set_tags(
    database: Database, run: str, tags: Sequence[str], action: Action, reason: str | None, by: str | None
) -> RunRow:
    if not tags:
        raise BadInput("Give one tag or more.")
    names = dict.fromkeys(checked_name(tag, "tag").strip() for tag in tags)

    def changes(row: RunRow) -> list[str | None]:
        lacking: list[str | None] = [name for name in names if name not in row["tags"]]
        if action == "tag":
            return lacking
        if lacking:
            raise BadInput(f"Run {run!r} has no tag {lacking[0]!r}. Its tags: {', '.join(row['tags']) or 'none'}.")
        return list(names)

    return _commit(database, run, action, changes, reason, by)


def _commit(
    database: Database,
    run: str,
    action: Action,
    changes: Callable[[RunRow], list[str | None]],
    reason: str | None,
    by: str | None,
) -> RunRow:
    """Commits an event for each label that `changes` gives, so nothing where the run is already as asked."""
    actor = person_named(by)
    why = None if reason is None else checked_reason(reason)
    writer = RunWriter(database, run)

    def decide() -> list[Event]:
        row = find_run(database, run)
        events = [RunLabelled(action=action, label=label, actor=actor, reason=why) for label in changes(row)]
        return writer.stamp(events, step=row["step"])

    writer.transact(decide, "label")
    with database.snapshot():
        return find_run(database, run)
