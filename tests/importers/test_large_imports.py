"""An import too large for one blob. Parts are made small here, so that a few hundred rows need many."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rubricdb.importers import import_files
from rubricdb.importers.files import packed
from rubricdb.importers.files.source import Source
from rubricdb.importers.table import grid, rollouts
from rubricdb.ledger import Ledger
from rubricdb.ledger.audit.verify import verify
from rubricdb.ledger.ingest.importing import commit
from rubricdb.ledger.ingest.importing.stage import Stage, staging
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log.base import Log
from rubricdb.ledger.log.files import FileLog
from rubricdb.schemas import Conflict, Rollout

ROLLOUTS = 120
KILLED_AT_CALL = """
import os, signal, sys
from rubricdb.importers import import_files
from rubricdb.ledger import Ledger
from rubricdb.ledger.ingest.importing import commit

commit.PART_BYTES, link = 1, os.link
def dying(source, target):
    if sys.argv[2] in target.parent.name:
        os.kill(os.getpid(), signal.SIGKILL)
    link(source, target)
os.link = dying
def progress(done, total):
    if sys.argv[2] == "reading" and done:
        os.kill(os.getpid(), signal.SIGKILL)
import_files(Ledger.open(), [sys.argv[1]], progress=progress)
"""


@pytest.fixture
def large(tmp_path, monkeypatch):
    monkeypatch.setattr(commit, "PART_BYTES", 5000)
    monkeypatch.setattr(rollouts, "_BATCH_BYTES", 3000)
    monkeypatch.setattr(grid, "BLOCK_CHARACTERS", 11_000)
    monkeypatch.setattr("rubricdb.importers.table.reading._MOST_ROWS", 70)
    rows = (f"r{n},{rubric},{int(n % 3 > 0)},{n:0100}" for rubric in "ab" for n in range(ROLLOUTS))
    (tmp_path / "large.csv").write_text("\n".join(["rollout,rubric,outcome,response", *rows]))
    return tmp_path / "large.csv"


def parts_in(folder):
    return sorted((folder / "commits" / "parts").iterdir())


def test_it_is_one_commit_whose_parts_are_read_only_when_needed(folder, ledger, large):
    seen = []
    assert import_files(ledger, [large], progress=lambda done, total: seen.append(done))["added"] == 3 * ROLLOUTS
    assert seen == sorted(seen) and len(set(seen)) > 5 and seen[-1] == 100
    run, log = ledger.run("large"), database_of(ledger).log
    assert log.chain.head == 1 and len(parts_in(folder)) > 4
    assert [(row["passed"], row["failed"]) for row in run.rubrics()] == [(80, 40)] * 2
    assert ledger.sql("SELECT count(DISTINCT row), max(row) + 1 FROM events").rows() == [(362, 362)]
    before = log.store.bytes_read
    assert run.show("r77")["messages"] == [{"role": "assistant", "content": f"{77:0100}"}]
    assert log.store.bytes_read - before <= log.store.path(1).stat().st_size + max(
        one.stat().st_size for one in parts_in(folder)
    )
    assert import_files(ledger, [large])["skipped"] == 3 * ROLLOUTS and log.chain.head == 1
    large.write_text(large.read_text().replace(f"{99:0100}", "other"))
    with pytest.raises(Conflict, match="the rollout 'r99', with messages"):
        import_files(ledger, [large])


def test_verify_finds_a_part_that_is_damaged_swapped_or_missing(folder, ledger, large):
    import_files(ledger, [large])
    assert verify(folder)["ok"]
    first, second, *_ = parts_in(folder)
    for data, problem in ((b"PAR1", "damaged"), (second.read_bytes(), "replaced"), (None, "missing")):
        first.write_bytes(data) if data else first.unlink()
        (found,) = verify(folder)["problems"]
        assert first.name in found and problem in found


@pytest.mark.parametrize(
    ("run", "id_", "added", "passes"), [("other", "r1", 360, 1), ("large", "new", 360, 1), ("large", "r1", 359, 2)]
)
def test_another_writer_gets_in_first(folder, ledger, large, monkeypatch, run, id_, added, passes):
    ledger.run("large").record(Rollout(id="earlier", task="t"))
    ledger.flush()
    append, deduplication, made = Log.append, commit.Deduplication, []

    def after_a_rival(*arguments, **options):
        monkeypatch.setattr(Log, "append", append)
        with Ledger.open(folder) as rival:
            rival.run(run).record(Rollout(id=id_, task="r1", messages=[{"role": "assistant", "content": f"{1:0100}"}]))
        return append(*arguments, **options)

    monkeypatch.setattr(Log, "append", after_a_rival)
    monkeypatch.setattr(commit, "Deduplication", lambda *arguments: made.append(1) or deduplication(*arguments))
    assert (import_files(ledger, [large])["added"], len(made)) == (added, passes)
    assert ledger.run("large").stats()["rollouts"] == ROLLOUTS + 1 + (id_ == "new")
    assert len(parts_in(folder)) == len(FileLog(folder, may_be_new=False).read(3).footer.parts)


@pytest.mark.slow
@pytest.mark.one_core
def test_a_kill_leaves_nothing_visible_and_what_it_left_is_swept(folder, ledger, large):
    ledger.run("earlier").record(Rollout(id="r", task="t"))
    ledger.flush()
    before = verify(folder)
    for moment in ("reading", "parts", "000000"):
        killed = subprocess.run([sys.executable, "-c", KILLED_AT_CALL, large, moment], check=False)
        assert killed.returncode == -signal.SIGKILL
        assert verify(folder) == before and [row["run"] for row in ledger.runs()] == ["earlier"]
    left = list(folder.glob(".tmp-*"))
    assert len(left) == 3
    for path in (member for top in left for member in (top, *top.rglob("*"))):
        os.utime(path, (0, 0))
    assert import_files(ledger, [large])["added"] == 3 * ROLLOUTS
    assert verify(folder)["ok"] and not list(folder.glob(".tmp-*"))


@pytest.mark.slow
@pytest.mark.one_core
def test_rollouts_whose_rows_are_scattered_are_merged_in_less_memory_than_they_take(monkeypatch):
    monkeypatch.setattr("rubricdb.ledger.ingest.importing.stage._LARGER_LIMITS", ())
    texts = ", ".join(f"NULL::BIGINT AS {name}" for name in ("step", "prompt", "response", *rollouts._SPANS))
    with staging(None) as stage, tempfile.TemporaryFile() as file:
        stage.execute(
            f"""CREATE TABLE mentions AS SELECT (i % 900000)::VARCHAR AS rollout, repeat('t', 100) AS task,
            'eval' AS split, 1.0 AS reward, repeat('p', 100) AS policy, {texts},
            i AS seq, 'line ' || i AS place FROM range(1800000) t(i)"""
        )
        rollouts.TableRollouts(stage, file).merge()
        assert stage.size("merged") == 900_000


def test_what_cannot_spill_gets_more_memory(monkeypatch):
    monkeypatch.setattr("rubricdb.ledger.projections.stored._FRUGAL_MEMORY", "30MB")
    with staging(None) as stage:
        assert stage.first("SELECT len(list(i)) AS n FROM range(5000000) t(i)") == {"n": 5_000_000}
        assert stage.first("SELECT current_setting('memory_limit') AS m")["m"].startswith("457")


@pytest.mark.parametrize("is_repeated", [False, True])
def test_long_rows_of_parquet_come_in_small_batches(tmp_path, monkeypatch, is_repeated):
    monkeypatch.setattr(packed, "_BATCH_BYTES", 2**20)
    monkeypatch.setattr(packed, "_ROWS_READ_AT_ONCE", 4)
    responses = [f"{0 if is_repeated else n:070000}" for n in range(100)]
    pq.write_table(pa.table({"response": responses}), tmp_path / "long.parquet")
    batches = list(packed.parquet_batches(Source(tmp_path / "long.parquet")))
    assert max(batch.nbytes for batch in batches) < 2**21
    assert pa.Table.from_batches(batches)["response"].to_pylist() == responses


def test_the_keys_of_verdicts_are_loaded_only_if_some_may_be_repeats(ledger, large, monkeypatch):
    load, loads = Stage.load_verdicts, []
    monkeypatch.setattr(Stage, "load_verdicts", lambda stage: loads.append(1) or load(stage))
    assert [import_files(ledger, [large], judge=judge)["added"] for judge in "ab"] == [3 * ROLLOUTS, 2 * ROLLOUTS]
    assert not loads
    assert import_files(ledger, [large], judge="b")["added"] == 0 and loads == [1]


def test_progress_is_reported_on_the_callers_thread(ledger, large):
    threads = set()
    import_files(ledger, [large], progress=lambda done, total: threads.add(threading.get_ident()))
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("writer", ["stage.Piece.write", "commit.write_durably"])
def test_a_write_that_fails_behind_the_import_stops_it(folder, ledger, large, monkeypatch, writer):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(f"rubricdb.ledger.ingest.importing.{writer}", fail)
    with pytest.raises(OSError, match="No space"):
        import_files(ledger, [large])
    assert ledger.runs() == [] and not list(folder.glob(".tmp-*"))
