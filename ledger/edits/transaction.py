"""Commits a person's decision, checked against the run as it stands at that very commit."""

import getpass
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from ...schemas.decisions import BatchSelected, BranchStarted, Decision, RubricDecided, SkillDecided, TrustDecided
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.values import clean_text
from ..log.base import Overtaken
from ..log.blocks import to_events, to_tables
from ..log.keys import run_key
from ..projections.database import Database
from ..projections.pool import POOL_EVENTS, subject_of
from ..projections.views import live
from ..reports.pool import events_about, folded_pool, pool_of, trust_decisions
from ..reports.runs import Row
from ..reports.scope import make_scope
from ..reports.settings import recorded_settings

_LONGEST_NAME, _LONGEST_REASON = 200, 10_000
_WATCHED = (*POOL_EVENTS, TrustDecided, BatchSelected, BranchStarted)


def person_named(by: str | None) -> str:
    """`by`, else `$RUBRICDB_USER`, else the login name, as an actor."""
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


def commit_edit(database: Database, run: str, events: Sequence[Event], checked_to: int | None = None) -> None:
    database.log.append(to_tables(events), run_key(run, "edit", uuid.uuid4().hex), checked_to=checked_to)


class Desk:
    """`about` names the rubrics and skills that the decision may touch; None is all of them."""

    def __init__(
        self, database: Database, run: str, reason: str | None, by: str | None, about: Sequence[str] | None = ()
    ) -> None:
        self._database, self._run, self._about = database, run, about
        self.reason, self.actor = checked_reason(reason), person_named(by)
        self._notes: list[str] = []
        self._answers: dict[tuple[Any, ...], list[Row]] = {}
        self._read()

    def _read(self) -> None:
        self._head = self._database.refresh()
        self.scope = scope = make_scope(self._database, self._run)
        self.settings = recorded_settings(self._database, self._run)
        self.pool = pool_of(scope) if self._about is None else folded_pool(events_about(scope, "", *self._about))
        self.trust = trust_decisions(scope)
        begun = scope.rows(f"SELECT coalesce(max(step), 0) AS step FROM {live('batches', scope.known)}")
        self._step = max(scope.run["step"], begun[0]["step"])

    def rows(self, sql: str, **parameters: str) -> list[Row]:
        """Asked once, however often the decision is tried."""
        key = sql, *parameters.items()
        if key not in self._answers:
            self._answers[key] = self.scope.rows(sql, **parameters)
        return self._answers[key]

    @cached_property
    def judged_versions(self) -> dict[str, int]:
        """The newest version of each rubric that has a verdict or a wording."""
        known = self.scope.known
        named = f"""SELECT rubric, version FROM {live("verdict_tallies", known)}
            UNION SELECT id, version FROM {live("rubrics", known)}"""
        return {
            row["rubric"]: row["v"] for row in self.rows(f"SELECT rubric, max(version) AS v FROM ({named}) GROUP BY 1")
        }

    @cached_property
    def tasks(self) -> set[str]:
        known = self.scope.known
        named = f"SELECT id FROM {live('tasks', known)} UNION SELECT task FROM {live('rollouts', known)}"
        return {row["id"] for row in self.rows(named)}

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def _catch_up(self) -> None:
        """From the new commits alone. Asking the database again could lose every race against a fast run."""
        log = self._database.log
        for number in range(self._head + 1, log.catch_up() + 1):
            blocks = (block for block in log.blocks(number) if block.event_type in _WATCHED)
            for event in (one for block in blocks for one in to_events(block.event_type, block.table)):
                if event.run != self._run:
                    continue
                if isinstance(event, BranchStarted):
                    return self._read()
                if isinstance(event, BatchSelected):
                    self._step = event.step
                elif isinstance(event, TrustDecided):
                    self.trust.append(event)
                self.pool.apply(event, number)
            self._head = number

    def _stamped(self, event: Event) -> Event:
        place: dict[str, Any] = {"run": self._run, "branch": self.scope.run["branch"], "step": self._step}
        signed = {"basis": self._head, "reason": self.reason} if isinstance(event, Decision) else {}
        return event.model_copy(update=place | signed)

    def decide(self, make: Callable[["Desk"], Sequence[Event]]) -> Row:
        """`make` raises if the decision makes no sense, and is asked again whenever another decision gets in first."""
        while True:
            self._catch_up()
            self._notes = []
            events = [self._stamped(event) for event in make(self)]
            with suppress(Overtaken):
                if events:
                    commit_edit(self._database, self._run, events, checked_to=self._head)
                return self._receipt(events)

    def _receipt(self, events: Sequence[Event]) -> Row:
        changes = [
            {"kind": "skill" if isinstance(one, SkillDecided) else "rubric", "id": subject_of(one)}
            | {"version": one.version, "action": one.action}
            for one in events
            if isinstance(one, RubricDecided | SkillDecided)
        ]
        signed = {"run": self._run, "step": self._step, "actor": self.actor, "reason": self.reason}
        return signed | {"changes": changes, "driven": self.scope.run["driven"], "notes": self._notes}
