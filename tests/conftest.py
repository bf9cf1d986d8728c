import fcntl
import gc
import json
import logging
import os
import shutil
import signal
import sys
import uuid
import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest
import typer.main
from hypothesis import HealthCheck, settings

from rubricdb.cli.main import main
from rubricdb.ledger import Ledger

from support import bucket_proxy, buckets
from support.broker import StandInBroker
from support.processes import SMALL_SIMULATION, rubricdb
from support.scripted_judge import ScriptedJudge
from support.scripted_model import ScriptedModel
from support.servers import serving
from support.shortcuts import take_shortcuts

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
OWN_NAMES = f"rubricdb-test-{uuid.uuid4().hex[:8]}-"
typer.main.get_command = cache(typer.main.get_command)  # Else each call of `cli` builds every command's parser again.


def pytest_configure():
    """A background job ignores Ctrl-C, and its children inherit that, but several tests press it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """What has been imported lives to the end, so the garbage collector need not walk it again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    """The longest go first, so that neither of two workers is left to finish them alone."""
    items.sort(key=lambda item: item.path.name != "test_real_model.py")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def shortcuts(request, monkeypatch):
    if not any(map(request.node.get_closest_marker, ("slow", "real_database"))):
        take_shortcuts(monkeypatch)


@pytest.fixture
def caplog(caplog):
    """Without kafka-python's lines, unless a test asks for DEBUG. Its threads log at any time, also in a later test."""

    def is_wanted(record):
        return not record.name.startswith("kafka.") or logging.getLogger("kafka").isEnabledFor(logging.DEBUG)

    with caplog.filtering(is_wanted):
        yield caplog


@pytest.fixture
def ctrl_c_as_with_polars():
    """Importing Polars has system calls go on after Ctrl-C, until a handler is set again."""
    signal.siginterrupt(signal.SIGINT, False)
    yield
    signal.siginterrupt(signal.SIGINT, True)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where a ledger goes, and where the command line looks for it."""
    monkeypatch.setenv("RUBRICDB_LEDGER", str(tmp_path / "ledger"))
    return tmp_path / "ledger"


@pytest.fixture
def ledger(folder):
    with Ledger.open(folder) as opened:
        yield opened
        # Nobody will read the database file, and writing it takes longer than most tests.
        opened._database.publish = lambda: None


@pytest.fixture
def cli(folder, capfd):
    def run(*arguments):
        capfd.readouterr()
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as exit_:
            status = exit_.code
        return Result(status, *capfd.readouterr())

    yield run
    logger = logging.getLogger("rubricdb")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def simulated_once(tmp_path_factory):
    """Built by whichever of xdist's workers needs it first."""
    own = tmp_path_factory.getbasetemp()
    path = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "simulated"
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            rubricdb("simulate", *SMALL_SIMULATION, "--steps", 30, "--ledger", path)
    return path


@pytest.fixture
def simulated(simulated_once, folder):
    """A test's own copy of a simulated run of 30 steps."""
    shutil.copytree(simulated_once, folder)
    return folder


def provided(variable, what):
    """What CI installs is named by a variable. Elsewhere, a test that lacks it skips."""
    path = os.environ.get(variable, "")
    if not path or not Path(path).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{variable} does not name {what}")
    return Path(path).resolve()


@pytest.fixture(scope="session")
def public_data():
    return provided("RUBRICDB_TEST_DATA", "the public data")


@pytest.fixture(scope="session")
def llama_server():
    return provided("RUBRICDB_TEST_LLAMA_SERVER", "llama.cpp's llama-server")


@pytest.fixture(scope="session")
def openenv_packages():
    return provided("RUBRICDB_TEST_OPENENV", "a folder with the packages of tests/support/openenv_packages.txt")


@pytest.fixture(scope="session")
def chromium_path():
    if (path := os.environ.get("RUBRICDB_TEST_CHROMIUM") or shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "there is no chromium on the PATH or in RUBRICDB_TEST_CHROMIUM"
        )
    return path


@pytest.fixture(scope="session")
def bubblewrap():
    if shutil.which("bwrap") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no bwrap on the PATH")


@pytest.fixture(scope="session")
def vllm_wheel():
    return provided("RUBRICDB_TEST_VLLM_WHEEL", "a wheel of the vLLM release that the extra names")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """As HOST:PORT."""
    given = os.environ.get("RUBRICDB_TEST_KAFKA")
    if lacking := [name for name in ("kafka", *["noida_db"] * (not given)) if find_spec(name) is None]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"there is no {' or '.join(lacking)} to reach a broker")
    if given:
        from support.kafka_topics import delete_topics_named_after

        yield given
        # Only now, when no test's patches or variables are in place.
        delete_topics_named_after(f"kafka://{given}/{OWN_NAMES}")
    else:
        with StandInBroker(tmp_path_factory.mktemp("broker")) as own:
            yield own.server


@pytest.fixture
def topic(broker, tmp_path, monkeypatch):
    """The address of a ledger that does not exist yet. Another `RUBRICDB_MIRRORS` makes another host."""
    monkeypatch.setenv("RUBRICDB_MIRRORS", str(tmp_path / "mirrors"))
    return f"kafka://{broker}/{OWN_NAMES}{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """Its endpoint."""
    with buckets.minio(provided("RUBRICDB_TEST_MINIO", "MinIO's server"), tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(minio, tmp_path, monkeypatch):
    """As `topic`, in a bucket. The variables hold its keys and its endpoint, and no cloud's."""
    for name in buckets.clouds_variables():
        monkeypatch.delenv(name)
    for name, value in (buckets.variables_for(minio) | {"RUBRICDB_MIRRORS": str(tmp_path / "mirrors")}).items():
        monkeypatch.setenv(name, value)
    return f"s3://{buckets.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def spoiler(bucket, minio, monkeypatch):
    """A proxy before the bucket, for all that is opened from now on."""
    with bucket_proxy.BucketProxy(minio) as proxy:
        for name, value in (buckets.variables_for(proxy.endpoint) | bucket_proxy.TIMEOUT).items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def spoilt_bucket(bucket, spoiler, request):
    """Short tests make few puts, so each starts at a fault of its own."""
    spoiler.spoil_every_other_put(zlib.crc32(request.node.name.encode()) % len(bucket_proxy.FAULTS))
    return bucket


@pytest.fixture(params=["files", "topic", "bucket"])
def location(request, tmp_path):
    return str(tmp_path / "ledger") if request.param == "files" else request.getfixturevalue(request.param)


@pytest.fixture
def judge_server(monkeypatch):
    monkeypatch.setattr("rubricdb.judges.llm.endpoint.FIRST_PAUSE_S", 0.001)
    judge = ScriptedJudge()
    with serving(judge) as judge.url:
        yield judge


@pytest.fixture
def model_server(monkeypatch):
    monkeypatch.setattr("rubricdb.judges.llm.endpoint.FIRST_PAUSE_S", 0.001)
    model = ScriptedModel()
    with serving(model) as model.url:
        yield model


@pytest.fixture
def config(tmp_path, tiny_model, monkeypatch):
    """Of a whole run on the tiny model."""
    from support.tiny_model import write_config

    monkeypatch.setattr(sys, "path", list(sys.path))
    return write_config(tmp_path, tiny_model)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from support.tiny_model import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny-model"))
