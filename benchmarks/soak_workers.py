"""The writers and readers of the soak. Each tells the parent, through a pipe, what it does and what it was told."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from random import Random
from typing import Any

from rubricdb.importers import import_files
from rubricdb.ledger import Ledger
from rubricdb.ledger.ingest.importing import commit
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.projections import stored
from rubricdb.schemas import Episode, Rollout, Task, Verdict

WRITERS = ("recorder-a", "recorder-b", "importer", "driver")
RUBRICS = ("brief", "tidy")
_LARGE_EVERY = 40
_READS_PER_OPENING = 20


def run_of(writer: str) -> str:
    return writer.partition("-")[0]


def batch_of(writer: str, number: int) -> dict[str, str]:
    """Rollouts' ids and replies. Both recorders send the last, so they race. A large one is several Kafka records."""
    size = 1_200_000 if writer == "recorder-a" and number % _LARGE_EVERY == 3 else 100
    sizes = {f"{writer}-{number}-0": size, f"{writer}-{number}-1": 100, f"{run_of(writer)}-{number}": 100}
    return {id_: Random(id_).randbytes(length).hex() for id_, length in sizes.items()}


class Worker:
    def __init__(self, location: str, scratch: Path, pipe: Connection) -> None:
        self._location, self._scratch, self._pipe = location, scratch, pipe
        self._parent = os.getpid()  # A worker is made before the fork.

    def write(self, writer: str, first: int, batches: int, *, once: bool) -> None:
        """From batch `first` on, opening the ledger again after every so many `batches`."""
        commit.PART_BYTES = 1
        stored.publish = self._announced("publishing", stored.publish)
        for start in count(first, batches):
            with self._doing("opening"):
                ledger = self._watched(Ledger.open(self._location))
            with self._doing("working"):
                if writer == "driver":
                    self._drive(ledger, start, batches)
                else:
                    self._send(ledger, writer, range(start, start + batches))
                ledger.close()
            if once:
                return

    def read(self, stop: Path) -> None:
        while True:
            with Ledger.open(self._location) as ledger:
                for _ in range(_READS_PER_OPENING):
                    is_last = stop.exists()
                    database = database_of(ledger)
                    (found,) = database.rows("SELECT count(*) AS rollouts FROM rollouts")
                    chain = database.log.chain
                    self._tell("saw", chain.head, chain.hash_at(chain.head), found["rollouts"])
                    if is_last:
                        return
                    time.sleep(0.3)

    def _tell(self, *report: Any) -> None:
        if os.getppid() != self._parent:
            raise SystemExit("The soak has ended.")
        self._pipe.send(report)

    @contextmanager
    def _doing(self, phase: str) -> Iterator[None]:
        self._tell("begins", phase, time.monotonic())
        try:
            yield
        finally:
            self._tell("ends", phase, time.monotonic())

    def _announced(self, phase: str, work: Callable[..., Any]) -> Callable[..., Any]:
        return self._doing(phase)(work)

    def _watched(self, ledger: Ledger) -> Ledger:
        log = database_of(ledger).log
        append = self._announced("committing", log.append)

        def append_and_tell(*arguments: Any, **options: Any) -> int:
            number = append(*arguments, **options)
            self._tell("committed", number, log.chain.hash_at(number))
            return number

        log.append = append_and_tell
        return ledger

    def _send(self, ledger: Ledger, writer: str, numbers: Sequence[int]) -> None:
        asked = {"id": next(iter(batch_of(writer, numbers[0])))}
        if database_of(ledger).rows("SELECT 1 FROM rollouts WHERE id = $id", asked):
            self._tell("found", numbers[0])
        for number in numbers:
            (self._import if writer == "importer" else self._record)(ledger, run_of(writer), batch_of(writer, number))
            self._tell("acknowledged", number)

    def _record(self, ledger: Ledger, run: str, batch: dict[str, str]) -> None:
        ledger.run(run).record(
            [Rollout(id=id_, task="t", messages=[{"role": "assistant", "content": batch[id_]}]) for id_ in batch],
            [Verdict(rollout=id_, rubric=rubric, outcome="pass") for id_ in batch for rubric in RUBRICS],
        )
        ledger.flush()

    def _import(self, ledger: Ledger, run: str, batch: dict[str, str]) -> None:
        rows = (f"{id_},{rubric},pass,{reply}" for id_, reply in batch.items() for rubric in RUBRICS)
        (file := self._scratch / "batch.csv").write_text("\n".join(["rollout,rubric,outcome,response", *rows]))
        import_files(ledger, [file], run=run)

    def _drive(self, ledger: Ledger, first: int, steps: int) -> None:
        driver = ledger.drive(
            "driver",
            tasks=[Task(id=f"t{number}", prompt=f"Task {number}") for number in range(12)],
            policy=lambda requests: [Episode(messages=[], reward=Random(one.seed).random()) for one in requests],
            judge=lambda rollout: Random(rollout.id).random() < 0.5,
            rubrics=[{"id": rubric, "criterion": f"Is {rubric}."} for rubric in RUBRICS],
            settings={"rollout.batch": 2, "rollout.group": 4, "lifecycle.every": 4, "train.max_empty_steps": 1000},
        )
        if driver.step >= first:
            self._tell("found", first)
            self._tell("acknowledged", first)
        for batch in driver.batches(first + steps - 1, include_empty=True):
            driver.finish_step(0.0, state={"step": batch.step})
            self._tell("acknowledged", batch.step)
