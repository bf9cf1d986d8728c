"""A host's mirror of a topic or a bucket: it is mended from the service, and shared by the host's processes."""

import errno
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.schemas import BadInput

from support.commits import contents, flipped, tables, with_three_commits
from support.processes import run


@pytest.fixture(params=["topic", "bucket"])
def address(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def log(opened, address):
    return with_three_commits(opened(address))


MISHAPS = {
    "damaged commit": lambda log: log.store.path(2).write_bytes(flipped(log.read(2).data)),
    "empty newest commit": lambda log: log.store.path(3).write_bytes(b""),
    "missing commit": lambda log: log.store.path(2).unlink(),
    "missing newest commit": lambda log: log.store.path(3).unlink(),
    "missing commits": lambda log: shutil.rmtree(log.store.path(1).parent),
    "missing folder": lambda log: shutil.rmtree(log.folder.parent),
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("case", MISHAPS)
def test_a_mirror_is_mended_from_the_service(log, opened, address, case, is_open):
    before = contents(log)[1]
    MISHAPS[case](log)
    log = log if is_open else opened(address)
    log.sync()
    assert [log.append(tables(name), name) for name in "db"] == [4, 2]
    assert contents(log)[1][:3] == before
    assert verify(log.folder)["head"] == log.chain.hash_at(4)


@pytest.mark.parametrize("case", ["damaged commit", "missing newest commit", "missing commits"])
def test_a_mirror_is_mended_beside_its_database(log, address, case):
    Ledger.open(address).close()
    MISHAPS[case](log)
    with Ledger.open(address) as ledger:
        assert ledger.sql("SELECT id FROM rollouts ORDER BY id")["id"].to_list() == list("abc")
    assert verify(address)["head"] == log.chain.hash_at(3)


def test_a_mirror_can_be_read_as_a_folder_and_not_written(log, opened):
    folder = opened(log.folder)
    assert contents(folder) == contents(log)
    with pytest.raises(BadInput, match="mirrors a Kafka topic or a bucket"):
        folder.append(tables("d"), "d")


@pytest.mark.parametrize("operation", ["fsync", "link"])
def test_a_full_disk_under_the_mirror_loses_and_doubles_nothing(log, opened, address, monkeypatch, operation):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, operation, full)
        with pytest.raises(OSError, match="No space left"):
            log.append(tables("d"), "d")
    assert log.store.listed() == {1, 2, 3} and not list(log.folder.rglob(".tmp-*"))
    assert log.append(tables("d"), "d") == log.catch_up() == 4
    assert contents(opened(address, "other")) == contents(log)


@pytest.mark.slow
@pytest.mark.one_core
def test_processes_make_one_ledger_and_share_one_mirror(opened, address, tmp_path):
    script = """
import pathlib, sys, time
from rubricdb.ledger import Ledger
address, ready, writer = sys.argv[1:]
with Ledger.open(address) as ledger:
    pathlib.Path(ready, f"ready-{writer}").touch()
    while len(list(pathlib.Path(ready).glob("ready-*"))) < 3:
        time.sleep(0.005)
    for turn in range(8):
        ledger.run("x").record([{"id": f"{writer}-{turn}", "task": "t"}, {"id": f"shared-{turn}", "task": "t"}])
        ledger.flush()
"""
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda writer: run(sys.executable, "-c", script, address, tmp_path, writer, timeout=120), "abc"))
    (mirror,) = (tmp_path / "mirrors").glob("*/*")
    assert contents(opened(mirror)) == contents(opened(address, "other"))
    with Ledger.open(address) as ledger:
        assert ledger.sql("SELECT count(*), count(DISTINCT id) FROM rollouts").row(0) == (32, 32)
