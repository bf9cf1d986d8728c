"""Recording a run in a Kafka topic and in a bucket, beside a folder and beside kafka-python's producer."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version

from contenders.long_workload import TOKENS
from measuring import PAPER_STEPS

from .bench import REPOSITORY, Bench, Row, Target, require
from .recording import FORMS, recorded, speeds

sys.path.insert(0, str(REPOSITORY / "tests"))
from support import buckets
from support.broker import StandInBroker

_GIVEN_BROKER = os.environ.get("RUBRICDB_TEST_KAFKA")
_BROKER = _GIVEN_BROKER or f"noida-db {version('noida-db')}"


@contextmanager
def _place(bench: Bench, kind: str) -> Iterator[str]:
    """The address of a new ledger. Each trial has a new server, so that none finds it full of another's records."""
    name = f"bench-{uuid.uuid4().hex}"
    with bench.folder() as folder:
        os.environ["RUBRICDB_MIRRORS"] = str(folder / "mirrors")
        if kind == "folder":
            yield str(folder)
        elif kind == "bucket":
            require("RUBRICDB_TEST_MINIO" in os.environ, "RUBRICDB_TEST_MINIO does not name MinIO's server.")
            with buckets.minio(os.environ["RUBRICDB_TEST_MINIO"], folder / "minio") as endpoint:
                for variable in buckets.clouds_variables():
                    del os.environ[variable]
                os.environ.update(buckets.variables_for(endpoint))
                yield f"s3://{buckets.BUCKET}/{name}"
        elif _GIVEN_BROKER:
            yield f"kafka://{_GIVEN_BROKER}/{name}"
        else:
            with StandInBroker(folder / "broker") as broker:
                yield f"kafka://{broker.server}/{name}"


def compare_with_a_folder(bench: Bench) -> Iterator[Row]:
    count = 64 if bench.small else 320

    def speed(kind: str) -> float:
        with _place(bench, kind) as place:
            written = bench.ours("long_rubricdb", "write", count, place)
        require(written["rollouts"] == count, f"the {kind} holds {written['rollouts']} of {count} rollouts.")
        return count * TOKENS / 1e6 / written["seconds"]

    results = bench.rounds({kind: partial(speed, kind) for kind in ("folder", "topic", "bucket")})
    for kind, server in (("topic", _BROKER), ("bucket", "MinIO")):
        work = f"Record {count} long rollouts in a {kind} on {server}, million tokens/s"
        yield Row(work, results[kind], "in a folder", results["folder"], Target(0.5))


def compare_with_a_producer(bench: Bench) -> Iterator[Row]:
    steps = 1 if bench.small else PAPER_STEPS

    def ours(form: str) -> dict[str, float]:
        with _place(bench, "topic") as address:
            return recorded(bench.ours, "record_rubricdb", steps, address, form)

    def theirs() -> dict[str, float]:
        with _place(bench, "topic") as address:
            return recorded(bench.peer, "record_kafka_python", steps, *address.removeprefix("kafka://").split("/"))

    results = bench.rounds({form: partial(ours, form) for form in FORMS} | {"theirs": theirs})
    for form in FORMS:
        work = f"Record {form} over Kafka, events/s"
        yield Row(work, speeds(results[form]), f"kafka-python on {_BROKER}", speeds(results["theirs"]), Target(5))
