"""Kills four writers of one ledger over and over, while two readers follow it. Exits with 1 on any violation."""

import argparse
import multiprocessing
import os
import signal
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, NamedTuple

from soak_checks import Journal, Sight, violations
from soak_workers import WRITERS, Worker

from rubricdb.ledger import verify
from rubricdb.ledger.log.locations import open_log
from rubricdb.schemas import RubricdbError

READERS = ("reader-a", "reader-b")
# On Kafka or a bucket, those of one host share a mirror.
HOSTS: dict[str, str] = dict(zip((*WRITERS, *READERS), ("one", "two", "two", "three", "one", "four"), strict=True))
AIMS = {"committing": 14, "publishing": 2, "opening": 2, "working": 2}
_SILENCE_S = 300


class Aim(NamedTuple):
    """Measured from the writer's own reports, so that kills fall alike on a slow machine and a fast one."""

    phase: str
    passes: int  # How often the phase may begin unharmed.
    share: float  # Of the time that it usually takes.


@dataclass
class Life:
    name: str
    process: BaseProcess
    aim: Aim | None
    heard_at: float = field(default_factory=time.monotonic)
    phases: list[tuple[str, float]] = field(default_factory=list)
    begun: Counter[str] = field(default_factory=Counter)
    kill_at: float | None = None
    is_killed: bool = False


class Violation(Exception):
    pass


class Soak:
    """Workers are forked, to save their imports. A fork loses threads, so this process opens no ledger till the end."""

    def __init__(self, location: str, scratch: Path, seed: int) -> None:
        self._location, self._scratch = location, scratch
        self._chances = {writer: Random(f"{seed}/{writer}") for writer in WRITERS}
        self._lives: dict[Connection, Life] = {}
        self._durations: dict[tuple[str, str], list[float]] = defaultdict(list)
        self.journal = Journal()
        self.kills: Counter[str] = Counter()
        self.unacknowledged: set[tuple[str, int]] = set()

    def run(self, kills: int) -> None:
        stop = self._scratch / "stop"
        self._start("the check that the ledger is new", self._require_new)
        self._wait_while(lambda: bool(self._lives))
        for reader in READERS:
            self._start(reader, partial(Worker.read, stop=stop))
        for _ in range(kills):
            self._wait_while(lambda: len(self._writing()) == len(WRITERS))
            self._start_doomed(next(writer for writer in WRITERS if writer not in self._writing()))
        self._wait_while(lambda: bool(self._writing()))
        for writer in WRITERS:  # To send again what the last kill left in doubt.
            first = self.journal.batches[writer] + 1
            self._start(writer, partial(Worker.write, writer=writer, first=first, batches=1, once=True))
        self._wait_while(lambda: bool(self._writing()))
        stop.touch()
        for writer in WRITERS:
            self._start(writer, partial(Worker.read, stop=stop))
        self._wait_while(lambda: bool(self._lives))

    def close(self) -> None:
        for life in self._lives.values():
            life.process.kill()
            life.process.join()

    def violations(self) -> list[str]:
        """A topic or a bucket has a database on each host."""
        found: dict[str, None] = {}
        for host in dict.fromkeys(HOSTS.values()) if "://" in self._location else ["one"]:
            os.environ["RUBRICDB_MIRRORS"] = str(self._scratch / host)
            found |= dict.fromkeys(violations(self._location, self.journal))
        return list(found)

    def _require_new(self, _: Worker) -> None:
        try:
            with closing(open_log(self._location, may_be_new=True)) as log:
                if log.catch_up():
                    raise SystemExit(f"{self._location} holds commits. Name a new place.")
        except RubricdbError as error:
            raise SystemExit(str(error)) from None

    def _writing(self) -> set[str]:
        return {life.name for life in self._lives.values()} & set(WRITERS)

    def _start_doomed(self, writer: str) -> None:
        chance, first = self._chances[writer], self.journal.batches[writer] + 1
        (phase,) = chance.choices(list(AIMS), list(AIMS.values()))
        commits = {"driver": 14, "importer": 2}.get(writer, 4)
        aim = Aim(phase, chance.randrange(commits) if phase == "committing" else 0, chance.uniform(0, 1.1))
        batches = 4 if phase == "committing" else 1
        self._start(writer, partial(Worker.write, writer=writer, first=first, batches=batches, once=False), aim)

    def _start(self, name: str, work: Callable[[Worker], None], aim: Aim | None = None) -> None:
        reports, pipe = multiprocessing.Pipe(duplex=False)
        os.environ["RUBRICDB_MIRRORS"] = str(self._scratch / HOSTS.get(name, "one"))
        worker = Worker(self._location, self._scratch, pipe)
        process = multiprocessing.get_context("fork").Process(target=work, args=[worker])
        process.start()
        pipe.close()
        self._lives[reports] = Life(name, process, aim)

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition():
            due = [life.kill_at for life in self._lives.values() if life.kill_at and not life.is_killed]
            for pipe in wait(list(self._lives), min(due) - time.monotonic() if due else 1):
                assert isinstance(pipe, Connection)
                try:
                    self._hear(self._lives[pipe], *pipe.recv())
                except EOFError:
                    pipe.close()
                    self._bury(self._lives.pop(pipe))
            for life in self._lives.values():
                if life.kill_at and life.kill_at <= time.monotonic() and not life.is_killed:
                    life.process.kill()
                    life.is_killed = True
                if time.monotonic() - life.heard_at > _SILENCE_S:
                    raise Violation(f"{life.name} hangs")

    def _hear(self, life: Life, *report: Any) -> None:
        life.heard_at = time.monotonic()
        match report:
            case "begins", phase, at:
                life.phases.append((phase, at))
                if life.aim and (life.aim.phase, life.aim.passes) == (phase, life.begun[phase]):
                    life.kill_at = at + life.aim.share * median(self._durations[life.name, phase][-9:] or [0.02])
                life.begun[phase] += 1
            case "ends", phase, at:
                self._durations[life.name, phase].append(at - life.phases.pop()[1])
            case "committed", number, chain:
                self.journal.commits.append((number, chain))
            case "acknowledged", number:
                self.journal.batches[life.name] = number
            case "found", number:
                self.unacknowledged.add((life.name, number))
            case "saw", *sight:
                self.journal.sights[life.name].append(Sight(*sight))

    def _bury(self, life: Life) -> None:
        life.process.join()
        if life.process.exitcode != (-signal.SIGKILL if life.aim else 0) or (life.aim and not life.is_killed):
            raise Violation(f"{life.name} ended with status {life.process.exitcode}")
        life.process.close()
        if life.is_killed:
            self.kills[life.phases[-1][0] if life.phases else "idle"] += 1


def report(soak: Soak, location: str, seconds: float) -> None:
    kills, journal, verified = soak.kills, soak.journal, verify(location)
    print(f"{kills.total():,} kills of {len(WRITERS)} writers in {seconds:,.0f} s:")
    print(f"  {kills['committing']:,} in a commit, {kills['publishing']:,} in a publish of the database,")
    print(f"  {kills['opening']:,} while opening, {kills['working']:,} in other work, {kills['idle']:,} while idle.")
    print(f"{len(soak.unacknowledged):,} kills fell between a batch's commit and its acknowledgement.")
    steps = journal.batches["driver"]
    print(f"Acknowledged: {journal.batches.total() - steps:,} batches and {steps:,} steps.")
    print(f"The log: {verified['commits']:,} commits, {verified['events']:,} events.")
    print(f"The readers looked {sum(len(journal.sights[reader]) for reader in READERS):,} times.")
    heads = {sights[-1].chain for sights in journal.sights.values()}
    print(f"At the end, {len(journal.sights)} processes read the log. Different heads among them: {len(heads)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="chooses where the kills are aimed")
    parser.add_argument("--ledger", help="a new folder, topic or prefix in a bucket; by default a temporary folder")
    options = parser.parse_args()
    logs = ("rubricdb.ledger.log.kafka.log", "rubricdb.ledger.log.bucket.log")
    for late_import in ("rubricdb.migrations.database", *logs, "pyarrow.dataset", "pandas"):
        with suppress(ImportError):
            import_module(late_import)
    with tempfile.TemporaryDirectory() as scratch:
        location, began = options.ledger or str(Path(scratch, "ledger")), time.monotonic()
        soak = Soak(location, Path(scratch), options.seed)
        try:
            with closing(soak):
                soak.run(options.kills)
        except Violation as violation:
            raise SystemExit(f"Stopped after {soak.kills.total():,} kills: {violation}.") from None
        seconds, found = time.monotonic() - began, soak.violations()
        report(soak, location, seconds)
    print(*(f"Violation: {violation}." for violation in found), f"Violations: {len(found)}.", sep="\n")
    raise SystemExit(1 if found else 0)


if __name__ == "__main__":
    main()
