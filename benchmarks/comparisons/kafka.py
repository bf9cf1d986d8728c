"""Recording a run in a Kafka topic."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version

from measuring import PAPER_STEPS

from .bench import REPOSITORY, Bench, Row, Target
from .recording import FORMS, recorded, speeds

sys.path.insert(0, str(REPOSITORY / "tests"))
from support.broker import StandInBroker


@contextmanager
def _broker(bench: Bench) -> Iterator[str]:
    """A new stand-in for each trial, so that none finds it full of another's records."""
    with bench.folder() as folder:
        os.environ["RUBRICDB_MIRRORS"] = str(folder / "mirrors")
        if given := os.environ.get("RUBRICDB_TEST_KAFKA"):
            yield given
        else:
            with StandInBroker(folder / "broker") as broker:
                yield broker.server


def compare(bench: Bench) -> Iterator[Row]:
    steps = 1 if bench.small else PAPER_STEPS

    def ours(form: str) -> dict[str, float]:
        with _broker(bench) as server:
            return recorded(bench.ours, "record_rubricdb", steps, f"kafka://{server}/bench-{uuid.uuid4().hex}", form)

    def theirs() -> dict[str, float]:
        with _broker(bench) as server:
            return recorded(bench.peer, "record_kafka_python", steps, server, f"bench-{uuid.uuid4().hex}")

    results = bench.rounds({form: partial(ours, form) for form in FORMS} | {"theirs": theirs})
    broker = os.environ.get("RUBRICDB_TEST_KAFKA") or f"noida-db {version('noida-db')}"
    for form in FORMS:
        work, beside = f"Record {form} over Kafka, events/s", f"kafka-python on {broker}"
        yield Row(work, speeds(results[form]), beside, speeds(results["theirs"]), Target(5))
