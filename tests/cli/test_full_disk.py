"""A command that finds no room. A limit on the size of files makes the real writes of Python, Arrow and DuckDB fail."""

import errno
import os
import resource

import pytest

from rubricdb.schemas import RubricdbError
from rubricdb.trainers.checkpoints import Checkpoints

from support.processes import COMMAND, SMALL_SIMULATION, commit_files, run
from support.toy import drive

COMMANDS = {
    "simulate": ("simulate", *SMALL_SIMULATION, "--steps", 31),
    "an edit": ("rubric", "add", "new", "--criterion", "Is new.", "--reason", "Why not.", "--by", "ada"),
    "import": ("import", "table.csv", "--run", "imported"),
    "export": ("export", "out.parquet"),
}


def without_room(*arguments, status):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    # A bytecode file that was cut short would break every later import.
    return run(*COMMAND, *arguments, status=status, preexec_fn=limit, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_it_says_so_leaves_nothing_behind_and_works_once_there_is_room(command, simulated, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table.csv").write_text("rollout,rubric,outcome\nr,tidy,pass\n")
    before = set(tmp_path.rglob("*"))
    said = without_room(*command, status=2).stderr
    assert said.splitlines()[-1].startswith("Error: There is no room for ") and "Traceback" not in said
    assert set(tmp_path.rglob("*")) == before
    assert cli(*command).status == 0
    assert set(tmp_path.rglob("*")) > before and cli("verify").status == 0


@pytest.mark.slow
@pytest.mark.one_core
def test_a_report_needs_no_room_even_without_the_database(simulated, cli):
    expected = cli("stats", "--json").out
    (simulated / "ledger.duckdb").unlink()
    assert without_room("stats", "--json", status=0).stdout == expected
    assert [path.name for path in simulated.iterdir()] == ["commits"]


def test_a_full_disk_is_named(cli, folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    failed = cli("simulate", *SMALL_SIMULATION, "--steps", 1)
    assert failed.status == 2 and commit_files(folder) == []
    assert failed.err.endswith(
        f"Error: There is no room for {folder.parent}: No space left on device. "
        "What was committed is kept. Make room, and try again.\n"
    )


def test_a_checkpoint_that_torch_cannot_write_is_a_clear_error_and_is_removed(ledger):
    def save(folder):
        (folder / "half").write_bytes(b"half")
        raise RuntimeError("PytorchStreamWriter failed writing file data/0: file write failed")

    driver = drive(ledger)
    with pytest.raises(RubricdbError, match=r"cannot be saved\. Its disk had [\d,]+ MB left\. RuntimeError: Pytorch"):
        Checkpoints(ledger, driver, "toy", f"{ledger.folder}/checkpoints/toy").save(save, "hash")
    assert driver.checkpoints() == [] and list(ledger.folder.glob("checkpoints/*/*")) == []
