import pyarrow as pa
import pyarrow.compute as pc
import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.log import blob
from rubricdb.ledger.log.blocks import to_tables
from rubricdb.ledger.log.files import FileLog
from rubricdb.migrations import upcast
from rubricdb.schemas import Rollout, Verdict

from support import toy
from support.processes import commit_files, snapshot


@pytest.fixture
def started(folder):
    with Ledger.open(folder) as ledger:
        ledger.run("old").record([Rollout(id="r1", task="t"), Rollout(id="r2", task="t")])
    return folder


@pytest.mark.real_database
def test_a_made_up_older_event_is_upcast_on_reading_and_its_file_is_left_alone(started, monkeypatch):
    def from_version_0(table):
        return table.append_column("outcome", pc.if_else(table["passed"], "pass", "fail")).drop_columns("passed")

    today = to_tables(
        [Verdict(run="old", step=1, rollout=r, rubric="a", version=1, outcome="error") for r in ("r1", "r2")]
    )
    older = today[Verdict].drop_columns("outcome").append_column("passed", pa.array([True, False]))
    with monkeypatch.context() as patch:
        patch.setattr(Verdict, "type_version", 0)
        FileLog(started, may_be_new=False).append({Verdict: older}, "older")
    stored = commit_files(started)[-1].read_bytes()
    monkeypatch.setitem(upcast.UPCASTERS, ("verdict", 0), from_version_0)
    for _ in ("from the tail", "from a rebuilt database"):
        with Ledger.open(started) as ledger:
            assert [(row["passed"], row["failed"]) for row in ledger.run("old").rubrics()] == [(1, 1)]
        (started / "ledger.duckdb").unlink()
    assert commit_files(started)[-1].read_bytes() == stored


@pytest.mark.parametrize(
    "newer",
    [(blob, "FIRST_FORMAT", upcast.FORMAT_VERSION + 1), (Rollout, "type_version", 2), (Rollout, "tag", "hologram")],
)
@pytest.mark.parametrize("command", [["runs"], ["verify"], ["replay"], ["simulate", "--steps", "1"]])
def test_what_a_newer_release_wrote_is_refused(started, cli, monkeypatch, newer, command):
    with monkeypatch.context() as patch:
        patch.setattr(*newer)
        patch.setattr("rubricdb.ledger.log.blob.require_known_format", lambda *_: None)
        patch.setattr("rubricdb.ledger.log.blob.known_event_type", lambda *_: Rollout)
        toy.append(started, Rollout(run="old", id="r3", task="t"))
    before = snapshot(started)
    result = cli(*command)
    assert (result.status, result.out) == (2, "")
    assert "Upgrade rubricdb" in result.err
    assert snapshot(started) == before
