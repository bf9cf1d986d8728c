"""The transaction in which a person's edit is checked and committed."""

import getpass
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property

from ...schemas.decisions import BatchSelected, BranchStarted, Decision, RubricDecided, SkillDecided, TrustDecided
from ...schemas.errors import BadInput, Conflict
from ...schemas.event import Event
from ...schemas.values import clean_text
from ..log.blocks import to_events
from ..projections.database import Database
from ..projections.pool import POOL_EVENTS, subject_of
from ..reports import lookups
from ..reports.pool import events_about, folded_pool, pool_of, trust_decisions
from ..reports.results import Change, Edited
from ..reports.scope import make_scope
from ..reports.settings import recorded_settings
from ..writer import RunWriter

_LONGEST_NAME = 200
_LONGEST_REASON = 10_000
_WATCHED = (*POOL_EVENTS, TrustDecided, BatchSelected, BranchStarted)


def person_named(by: str | None) -> str:
    """The actor for a person: `by`, else `$RUBRICDB_USER`, else the login name."""
    if by is None:
        with suppress(KeyError, OSError):  # A container's user may have no name.
            by = os.environ.get("RUBRICDB_USER") or getpass.getuser()
    name = by.strip().removeprefix("human:").strip() if isinstance(by, str) else ""
    if not name or len(name) > _LONGEST_NAME or not name.isprintable():
        raise BadInput(f"Give your name with --by, or in RUBRICDB_USER: 1 to {_LONGEST_NAME} printable characters.")
    return f"human:{name}"


def checked_reason(reason: str | None) -> str:
    if not isinstance(reason, str) or not reason.strip():
        raise BadInput("A decision needs a reason, for whoever asks why later. Give one with --reason.")
    if len(reason) > _LONGEST_REASON:
        raise BadInput(f"The reason has {len(reason):,} characters, and the limit is {_LONGEST_REASON:,}.")
    return clean_text(reason.strip())


def require_unrevised(id_: str, version: int, if_version: int | None) -> None:
    """Refuses an edit that was written against another version than the one in force."""
    if if_version is not None and version != if_version:
        raise Conflict(f"{id_!r} is at version {version}, and this was written against version {if_version!r}.")


class EditTransaction:
    """Validates a person's edit against the run's latest state and commits it, retrying on a write conflict.

    `about` names the rubrics and skills that the edit may touch; None is all of them.
    """

    def __init__(
        self, database: Database, run: str, reason: str | None, by: str | None, about: Sequence[str] | None = ()
    ) -> None:
        self.reason = checked_reason(reason)
        self.actor = person_named(by)
        self._database = database
        self._writer = RunWriter(database, run)
        self._about = about
        self._notes: list[str] = []
        self._read()
        # Asked once, however often the edit is tried.
        self.active_twin = cache(lambda id_, criterion: lookups.active_twin(self.scope, id_, criterion))

    def _read(self) -> None:
        with self._database.snapshot() as self._head:
            scope = self.scope = make_scope(self._database, self._writer.run)
            self.settings = recorded_settings(self._database, scope.name)
            self.pool = pool_of(scope) if self._about is None else folded_pool(events_about(scope, "", *self._about))
            self.trust = trust_decisions(scope)
            self._step = lookups.last_begun_step(scope)

    @property
    def is_driven(self) -> bool:
        return self.scope.run["driven"]

    @cached_property
    def newest_versions(self) -> dict[str, int]:
        """Of each rubric, the newest version that has a verdict or a wording."""
        return lookups.newest_versions(self.scope)

    @cached_property
    def tasks(self) -> set[str]:
        return lookups.task_ids(self.scope)

    def note(self, text: str) -> None:
        """Tells the person of a consequence that they may not expect."""
        if text not in self._notes:
            self._notes.append(text)

    def _catch_up(self) -> None:
        """Reads the new commits alone. Asking the database again could lose every race against a fast run."""
        log = self._database.log
        for number in range(self._head + 1, log.chain.head + 1):
            events = (
                one for block in log.blocks(number, only=_WATCHED) for one in to_events(block.event_type, block.table)
            )
            for event in events:
                if event.run != self._writer.run:
                    continue
                if isinstance(event, BranchStarted):
                    return self._read()
                if isinstance(event, BatchSelected):
                    self._step = max(self._step, event.step)
                elif isinstance(event, TrustDecided):
                    self.trust.append(event)
                self.pool.apply(event, number)
            self._head = number

    def commit(self, make: Callable[["EditTransaction"], Sequence[Event]]) -> Edited:
        """Commits the events that `make` returns. It raises if the edit makes no sense as the run now stands."""

        def decide() -> list[Event]:
            self._catch_up()
            self._notes = []
            reason = {"reason": self.reason}
            events = [one.model_copy(update=reason) if isinstance(one, Decision) else one for one in make(self)]
            return self._writer.stamp(events, step=self._step)

        events = self._writer.transact(decide, "edit")
        changes: list[Change] = [
            {
                "kind": "skill" if isinstance(one, SkillDecided) else "rubric",
                "id": subject_of(one),
                "version": one.version,
                "action": one.action,
            }
            for one in events
            if isinstance(one, RubricDecided | SkillDecided)
        ]
        return Edited(
            run=self.scope.name,
            step=self._step,
            actor=self.actor,
            reason=self.reason,
            changes=changes,
            driven=self.is_driven,
            notes=self._notes,
        )
