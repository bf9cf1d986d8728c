"""Usage: STEPS FOLDER. A rollout is an aggregate, and a step is one transaction, which SQLite syncs."""

import sys
from pathlib import Path
from typing import Any

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from workload import Step, answer, judged, steps, timed

count, path = int(sys.argv[1]), Path(sys.argv[2], "events.sqlite")


class Rollout(Aggregate):
    @event("Recorded")
    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.verdicts: list[dict[str, Any]] = []

    @event("Judged")
    def judge(self, verdict: dict[str, Any]) -> None:
        self.verdicts.append(verdict)


application = Application(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)})


def record(step: Step) -> None:
    aggregates = []
    for rollout, verdicts in judged(step):
        aggregates.append(Rollout(rollout))
        for verdict in verdicts:
            aggregates[-1].judge(verdict)
    application.save(*aggregates)


answer(seconds=timed(record, steps(count)), events=application.recorder.max_notification_id())
