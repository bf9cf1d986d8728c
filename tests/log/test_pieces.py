"""A large commit's bulk is in sealed pieces, of which a reader checks and decodes only those that it needs."""

import sys

import duckdb
import numpy as np
import polars as pl
import pytest

from rubricdb.ledger import Ledger, copy, verify
from rubricdb.ledger.ingest.recording import recorder
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log.base import WriteConflict
from rubricdb.ledger.log.blocks import to_tables
from rubricdb.ledger.log.files import FileLog
from rubricdb.ledger.log.store import CommitStore
from rubricdb.ledger.orchestrator.batch import read_batch
from rubricdb.schemas import Conflict, DamagedLedger, Rollout, Verdict

from support import toy
from support.commits import in_pieces
from support.processes import run

TOKENS = 1000


def long_rollout(number, text="Done.", **fields):
    random = np.random.default_rng(number)
    tokens = {
        "token_ids": random.integers(150_000, size=TOKENS),
        "loss_mask": np.arange(TOKENS) > 10,
        "logprobs": -random.random(TOKENS, np.float32),
    }
    return Rollout(id=f"r{number}", task="t", messages=[{"role": "assistant", "content": text}], **tokens, **fields)


ROLLOUTS = [long_rollout(number, "The key is hunter2." if number == 3 else "Done.") for number in range(8)]
VERDICTS = [Verdict(rollout=f"r{number}", rubric="k", outcome="pass", raw="Yes.") for number in range(8)]


@pytest.fixture(autouse=True)
def two_rollouts_to_a_piece():
    with in_pieces(18 * TOKENS):
        yield


@pytest.fixture
def pieces_read(monkeypatch):
    read, original = [], CommitStore.read_part
    monkeypatch.setattr(CommitStore, "read_part", lambda store, part: read.append(part) or original(store, part))
    return read


def recorded(location):
    with Ledger.open(location) as ledger:
        ledger.run("x").record(ROLLOUTS, VERDICTS)
    return location


def whole(location):
    with Ledger.open(location) as ledger:
        return [one.model_copy(update={"run": "", "time": None}) for one in ledger.run("x").read_rollouts()]


def test_only_the_piece_of_a_rollout_is_read(location, pieces_read):
    with Ledger.open(recorded(location)) as ledger:
        run, pieces = ledger.run("x"), database_of(ledger).log.read(1).footer.pieces
        assert [piece[1:] for piece in pieces] == [*[("rollout", 2)] * 4, ("verdict", 8)]
        assert (run.stats()["rollouts"], len(run.rollouts()), run.why("r5").id, pieces_read) == (8, 8, "r5", [])
        assert run.show("r3")["messages"] == ROLLOUTS[3].messages
        run.record([ROLLOUTS[6]])
        assert run.stats()["rollouts"] == 8 and set(pieces_read) == {pieces[1], pieces[3]}
    assert whole(location) == ROLLOUTS


def test_a_rank_reads_only_the_pieces_of_its_share(ledger, pieces_read):
    def episodes(requests):
        names = ("messages", "token_ids", "loss_mask", "logprobs")
        return [{"reward": n % 2} | {name: getattr(ROLLOUTS[n], name) for name in names} for n in range(len(requests))]

    batch = next(toy.drive(ledger, policy=episodes).batches(1))
    last = batch.samples[-1].rollout
    pieces_read.clear()
    (sample,) = read_batch(database_of(ledger).log, batch.address, only=[last.id])
    assert sample.rollout == last and last.token_ids == ROLLOUTS[7].token_ids and len(pieces_read) == 1


@pytest.mark.parametrize("damage", ["flipped", "missing", "swapped"])
def test_a_damaged_piece_costs_only_its_own_transcripts(folder, damage):
    log = FileLog(recorded(folder), may_be_new=False)
    first, second, *_ = (log.store.part_path(piece.seal) for piece in log.read(1).footer.pieces)
    data = first.read_bytes()
    first.unlink()
    if damage != "missing":
        first.write_bytes(
            second.read_bytes() if damage == "swapped" else data[:99] + bytes([data[99] ^ 1]) + data[100:]
        )
    (problem,) = verify(folder)["problems"]
    assert first.name in problem
    with Ledger.open(folder) as ledger:
        assert ledger.run("x").show("r2")["generated_tokens"] == TOKENS - 11
        with pytest.raises(DamagedLedger, match=first.name):
            ledger.run("x").show("r1")


def test_a_retry_is_held_against_the_pieces_and_a_refusal_leaves_none(folder, monkeypatch):
    log, rival = FileLog(folder, may_be_new=True), FileLog(folder, may_be_new=True)
    assert [log.append(to_tables(ROLLOUTS), "key") for _ in range(2)] == [1, 1]
    with pytest.raises(Conflict, match="other events"):
        log.append(to_tables([*ROLLOUTS[:7], long_rollout(7, "Dune.")]), "key")
    link_parts = log.store.link_parts
    monkeypatch.setattr(
        log.store, "link_parts", lambda parts: rival.append(to_tables(ROLLOUTS), "rival") and link_parts(parts)
    )
    with pytest.raises(WriteConflict):
        log.append(to_tables(ROLLOUTS), "too late", checked_to=1)
    assert len(list(folder.glob("commits/parts/*"))) == 8 and verify(folder)["ok"] and not list(folder.glob(".tmp*"))


def test_a_copy_keeps_every_piece_and_a_redaction_masks_its_own(folder, topic, tmp_path):
    head = verify(recorded(folder))["head"]
    assert copy(folder, topic)["head"] == copy(topic, tmp_path / "back")["head"] == head
    assert whole(tmp_path / "back") == ROLLOUTS
    summary = copy(folder, tmp_path / "masked", redact="hunter2")["redacted"]
    assert summary == {"texts": 1, "rollouts": 1, "fields": ["rollouts.messages"]} and verify(tmp_path / "masked")["ok"]
    masked = whole(tmp_path / "masked")
    changed = masked.pop(3)
    assert (changed.answer, changed.token_ids, masked) == (
        "The key is [redacted-1].",
        None,
        ROLLOUTS[:3] + ROLLOUTS[4:],
    )
    names = [{path.name for path in place.glob("commits/parts/*")} for place in (folder, tmp_path / "masked")]
    assert len(names[0] - names[1]) == len(names[1] - names[0]) == 1


def test_duckdb_and_polars_read_a_piece(folder):
    log = FileLog(recorded(folder), may_be_new=False)
    path = str(log.store.part_path(log.read(1).footer.pieces[0].seal))
    expected = [(one.token_ids, one.logprobs) for one in ROLLOUTS[:2]]
    query = "SELECT rollout__token_ids, rollout__logprobs FROM read_parquet(?)"
    assert duckdb.connect().execute(query, [path]).fetchall() == expected
    assert pl.read_parquet(path, columns=["rollout__token_ids", "rollout__logprobs"]).rows() == expected


@pytest.mark.parametrize("bulk", ["tokens", "a tool's output"])
def test_a_buffer_is_full_by_its_bytes_too(ledger, monkeypatch, bulk):
    monkeypatch.setattr(recorder, "_FULL_AT_BYTES", 20 * TOKENS)
    output = [{"role": "tool", "content": [{"type": "text", "text": "x" * 9 * TOKENS}]}]
    for number in range(7):
        one = long_rollout(number) if bulk == "tokens" else Rollout(id=number, task="t", messages=output)
        ledger.run("x").record([one])
    assert ledger.sql("SELECT count(*) FROM rollouts GROUP BY commit ORDER BY commit").rows() == [(3,), (3,), (1,)]


@pytest.mark.slow
@pytest.mark.one_core
def test_pieces_are_written_by_the_flush_at_exit(folder):
    script = """
from rubricdb.ledger import Ledger
Ledger.open().run("x").record([{"id": "r", "task": "t", "messages": [{"role": "user", "content": "x" * 2**21}]}])
"""
    run(sys.executable, "-c", script)
    assert [len(one.messages[0]["content"]) for one in whole(folder)] == [2**21]
    assert FileLog(folder, may_be_new=False).read(1).footer.pieces
