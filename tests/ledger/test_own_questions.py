"""The view `messages`, the lazy frames and the SQLModel session."""

import json

import polars as pl
import pytest
from sqlmodel import delete, func, select, text

from rubricdb.importers import import_files
from rubricdb.ledger.log.blob import Blob
from rubricdb.schemas import BadInput, Rollout, Verdict
from rubricdb.schemas.tables import RolloutsRow, VerdictsRow

from support import toy
from support.commits import in_pieces

CALLS = [{"function": {"name": "find", "arguments": "{}"}}]
TALK = [
    {"role": "user", "content": [{"type": "text", "text": "Find"}, {"type": "image"}, {"type": "text", "text": "it"}]},
    {"role": "assistant", "content": None, "tool_calls": CALLS},
    {"role": "assistant", "content": "Sorry", "tool_calls": []},
]
HELLO = [{"role": "assistant", "content": "Hello"}]


@pytest.fixture
def run(ledger):
    """Its ids are also another run's, in the same commit. A third rollout lies in a piece."""
    own = ledger.run("own")
    ledger.run("other").record([Rollout(id="b", task="t", messages=TALK)])
    own.record(
        [Rollout(id="a", task="t", reward=0, messages=TALK), Rollout(id="b", task="t", reward=1, messages=HELLO)],
        [
            Verdict(rollout="a", rubric="kind", outcome="fail", raw="No."),
            Verdict(rollout="b", rubric="kind", outcome=True),
        ],
    )
    own.flush()
    with in_pieces():
        own.record([Rollout(id="c", task="t", split="eval", messages=HELLO, token_ids=[1], loss_mask=[True])])
        own.flush()
    return own


@pytest.fixture
def bulk_read(monkeypatch):
    """The names of the bulk fields, for each file that they are decoded from."""
    read = []
    original = Blob.bulk_fields
    monkeypatch.setattr(Blob, "bulk_fields", lambda *given: read.append(list(given[2])) or original(*given))
    return read


def test_a_row_for_each_message(ledger, run):
    first, second, third = ledger.sql("FROM messages WHERE rollout = 'a' ORDER BY position").rows()
    assert first == ("own", 0, 1, "a", 1, "user", "Find\nit", None)
    assert (second[6], json.loads(second[7]), third[4:]) == (None, CALLS, (3, "assistant", "Sorry", None))
    twice = "SELECT count(*) FROM messages a JOIN (FROM Messages) b USING (run, rollout, position)"
    assert ledger.sql(twice).item() == 8
    with pytest.raises(BadInput, match="disabled"):
        ledger.sql(f"FROM messages, read_text('{ledger.folder}/*')")


def test_only_a_scan_reads_transcripts(ledger, run, bulk_read):
    assert "messages" in ledger.sql("SHOW TABLES")["name"]
    assert len(ledger.sql("DESCRIBE messages")) == 8
    assert len(ledger.sql("SELECT 'messages', messages FROM tasks -- FROM messages")) <= 1
    assert bulk_read == []
    ledger.sql("FROM messages")
    assert bulk_read and all(names == ["messages"] for names in bulk_read)


@pytest.mark.parametrize("most_apart", [1, 12])
def test_a_query_of_one_run_reads_no_others_transcripts(ledger, run, bulk_read, monkeypatch, most_apart):
    monkeypatch.setattr("rubricdb.ledger.projections.messages._MOST_APART", most_apart)
    assert ledger.sql("SELECT count(*) FROM messages WHERE run = 'other'").item() == 3
    assert bulk_read == [["messages"]]
    assert ledger.sql("SELECT run, count(*) FROM messages GROUP BY 1 ORDER BY 1").rows() == [("other", 3), ("own", 5)]


def test_a_condition_sees_only_its_runs_messages(run):
    found = run.rollouts(where="id IN (SELECT rollout FROM messages WHERE content = 'Sorry')")
    assert [row["id"] for row in found] == ["a"]


def test_abandoned_steps_are_left_out(ledger):
    toy.train(toy.drive(ledger), 2, checkpoint_at=[1])
    toy.train(toy.drive(ledger), 2)
    counts = ledger.sql("SELECT step, branch, count(*) FROM messages GROUP BY ALL ORDER BY ALL").rows()
    assert counts == [(1, 0, 8), (2, 1, 8)]
    assert ledger.run().scan_rollouts().select(pl.len()).collect().item() == 16


def test_an_import_in_parts(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr("rubricdb.ledger.ingest.importing.commit.PART_BYTES", 1)
    talks = [{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": n}]} for n in "xyz"]
    (tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, talks)))
    import_files(ledger, [tmp_path / "chat.jsonl"])
    assert sorted(ledger.sql("SELECT content FROM messages WHERE position = 2")["content"]) == ["x", "y", "z"]


def test_frames_read_what_is_selected_when_they_are_collected(run, bulk_read):
    rollouts = run.scan_rollouts()
    run.record([Rollout(id="d", task="t")])
    assert rollouts.select("id").collect()["id"].to_list() == ["a", "b", "c", "d"]
    assert rollouts.filter(pl.col("reward") > 0).select("id").head(1).collect().item() == "b"
    assert rollouts.head(2).filter(pl.col("id") > "a").select("id").collect().item() == "b"
    assert rollouts.filter(pl.col("id") == "z").select("id", "messages").collect().shape == (0, 2)
    assert bulk_read == []
    assert json.loads(rollouts.filter(id="c").select("messages").collect().item()) == HELLO
    assert bulk_read == [["messages"]] * 2  # Its commit's first blob, and its piece.
    assert rollouts.filter(pl.col("messages").str.contains("Sorry")).select("id").collect().item() == "a"
    assert rollouts.collect().schema == rollouts.collect_schema()


def test_frames_join_on_the_verdicts_that_count(run):
    assert run.scan_verdicts().filter(rollout="a").select("raw").collect().item() == "No."
    run.set_verdict("a", "kind", "pass", reason="It is.", by="ann")
    joined = run.scan_verdicts().join(run.scan_rollouts(split="train"), left_on="rollout", right_on="id")
    assert joined.sort("rollout").select("outcome", "reward").collect().rows() == [("pass", 0), ("pass", 1)]
    with pytest.raises(BadInput, match="no split"):
        run.scan_rollouts(split="test")


def test_a_session_reads_and_refuses_to_write(ledger, run):
    with ledger.session() as session:
        failed = select(RolloutsRow).join(VerdictsRow, VerdictsRow.rollout == RolloutsRow.id)
        row = session.exec(failed.where(VerdictsRow.outcome == "fail")).one()
        assert (row.id, row.reward, row.skills) == ("a", 0, [])
        for write in (delete(RolloutsRow), text("DROP VIEW rollouts")):
            with pytest.raises(BadInput, match="read-only"):
                session.exec(write)
        row.reward = 1
        with pytest.raises(BadInput, match="read-only"):
            session.commit()
        session.rollback()
        assert session.exec(select(func.sum(RolloutsRow.reward))).one() == 1
        assert session.exec(text("SELECT count(*) FROM messages")).scalar() == 8
