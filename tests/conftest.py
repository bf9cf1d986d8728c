import json
import logging
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from rubricdb.cli.main import main
from rubricdb.ledger import Ledger

from support.processes import SMALL_SIMULATION, rubricdb

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where a ledger goes, and where the command line looks for it."""
    monkeypatch.setenv("RUBRICDB_LEDGER", str(tmp_path / "ledger"))
    return tmp_path / "ledger"


@pytest.fixture
def ledger(folder):
    with Ledger.open(folder) as opened:
        yield opened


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
    path = tmp_path_factory.mktemp("simulated") / "ledger"
    rubricdb("simulate", *SMALL_SIMULATION, "--steps", 30, "--ledger", path)
    return path


@pytest.fixture
def simulated(simulated_once, folder):
    """A test's own copy of a simulated run of 30 steps."""
    shutil.copytree(simulated_once, folder)
    return folder


@pytest.fixture(scope="session")
def public_data():
    path = os.environ.get("RUBRICDB_TEST_DATA", "")
    if not path or not Path(path).is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("RUBRICDB_TEST_DATA does not name the public data")
    return Path(path).resolve()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from support.tiny_model import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny-model"))
