"""Archiving and tagging runs, and copying some alone."""

import pytest

from rubricdb.importers import import_files
from rubricdb.ledger import Ledger, copy, verify
from rubricdb.ledger.log.files import FileLog
from rubricdb.schemas import BadInput, Rollout

from support import toy
from support.commits import in_pieces


def record(ledger, run, id_="r"):
    ledger.run(run).record([Rollout(id=id_, task="t", messages=[{"role": "user", "content": f"Of {run}"}])])


def test_an_archived_run_is_hidden_until_named(ledger, cli):
    record(ledger, "old")
    record(ledger, "new")
    ledger.flush()
    assert cli("run", "archive", "old", "--json").json["archived"]
    assert [row["run"] for row in cli("runs", "--json").json] == ["new"] == [ledger.run().name]
    assert "1 archived" in cli("runs").out
    assert {row["run"] for row in cli("runs", "--all", "--json").json if row["archived"]} == {"old"}
    assert cli("stats", "--run", "old", "--json").json["rollouts"] == 1
    ledger.run("new").archive()
    assert "Every run of the ledger is archived" in cli("stats").err
    assert "is not archived" in cli("run", "restore", "old").out
    assert ledger.run().name == "old"
    assert "Did you mean 'old'" in cli("run", "archive", "olde").err


def test_tags_are_added_once_and_removed(ledger, cli):
    record(ledger, "a")
    record(ledger, "b")
    run = ledger.run("a")
    run.tag("x", "y", "x")
    assert run.tag("y", "w")["tags"] == ["w", "x", "y"]
    assert ledger.sql("SELECT count(*) FROM run_labels").item() == 3
    assert [row["run"] for row in cli("runs", "--tag", "x", "--json").json] == ["a"]
    assert cli("run", "tag", "a", "x", "--remove", "--json").json["tags"] == ["w", "y"]
    assert ledger.runs(tag="x") == []
    assert "has no tag 'x'" in cli("run", "tag", "a", "w", "x", "--remove").err
    assert cli("run", "tag", "a", " ").status == 2


def test_labels_leave_a_live_run_alone_and_outlast_a_branch(ledger):
    run = ledger.run("toy")
    driver = toy.drive(ledger)
    for batch in driver.batches(2):
        run.tag(f"at-{batch.step}")
        run.archive()
        driver.finish_step(loss=0.0)
    assert [batch.step for batch in toy.train(toy.drive(ledger), 1)] == [1]
    (row,) = ledger.runs(archived=True)
    assert (row["branch"], row["archived"], row["tags"]) == (1, True, ["at-1", "at-2"])
    assert run.replay()["mismatches"] == []


def test_a_copied_run_verifies_replays_and_resumes(ledger, folder, tmp_path):
    record(ledger, "secret")
    driver = toy.drive(ledger)
    for batch in driver.batches(3):
        record(ledger, "secret", f"r{batch.step}")
        ledger.flush()
        driver.finish_step(loss=0.0)
    (folder / "weights").mkdir()
    driver.checkpoint(folder / "weights")
    ledger.run("toy").revise_rubric("tidy", "Is neat.", reason="Clearer.")
    other = ledger.drive("secret-2", recipe="grpo", tasks=toy.TASKS, policy=toy.policy, settings={"rollout.batch": 2})
    toy.train(other, 1)
    (folder / "others").mkdir()
    other.checkpoint(folder / "others")
    assert copy(folder, tmp_path / "copy", runs="toy")["checkpoints"] == ["weights"]
    with Ledger.open(tmp_path / "copy") as copied:
        assert copied.sql("SELECT DISTINCT run FROM events").item() == "toy"
        assert verify(tmp_path / "copy", copied.sql("SELECT head FROM checkpoints").item())["ok"]
        assert copied.run().rubrics() == ledger.run("toy").rubrics()
        resumed = [toy.train(toy.drive(one), 4) for one in (ledger, copied)]
        assert [[batch.step for batch in batches] for batches in resumed] == [[4], [4]]
        assert copied.run().rollouts() == ledger.run("toy").rollouts()
        assert copied.run().replay() == ledger.run("toy").replay() | {"mismatches": []}


def test_commits_that_runs_share_are_split(ledger, folder, tmp_path, monkeypatch, cli):
    with in_pieces():
        for run in ("secret", "a", "b"):
            record(ledger, run)
        ledger.flush()
    monkeypatch.setattr("rubricdb.ledger.ingest.importing.commit.PART_BYTES", 1)
    for run in ("secret", "a"):
        (tmp_path / f"{run}.csv").write_text(f"rollout,task,rubric,outcome\ni,t,{run},pass\n")
    import_files(ledger, [tmp_path / "secret.csv", tmp_path / "a.csv"])
    assert cli("copy", tmp_path / "copy", "--run", "a", "--run", "b").status == 0
    assert verify(tmp_path / "copy")["ok"]
    with Ledger.open(tmp_path / "copy") as copied:
        assert copied.sql("SELECT content FROM messages ORDER BY ALL")["content"].to_list() == ["Of a", "Of b"]
        assert copied.run("a").stats() == ledger.run("a").stats()
    log = FileLog(tmp_path / "copy", may_be_new=False)
    blocks = [block for number in range(1, log.catch_up() + 1) for block in log.blocks(number, bulk=True)]
    assert "secret" not in str([block.table.to_pylist() for block in blocks])
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "copy").rglob("*.parquet"))


def test_what_a_copy_of_runs_refuses(ledger, folder, tmp_path):
    record(ledger, "a")
    ledger.flush()
    for options, message in [
        ({"runs": "b"}, "no run 'b'"),
        ({"runs": []}, "Name a run"),
        ({"runs": "a", "resume": True}, "cannot be resumed"),
        ({"runs": "a", "redact": "x"}, "do not combine"),
    ]:
        with pytest.raises(BadInput, match=message):
            copy(folder, tmp_path / "copy", **options)
    assert not (tmp_path / "copy").exists()
    copy(folder, tmp_path / "copy", runs="a")
    with pytest.raises(BadInput, match="already holds a ledger"):
        copy(folder, tmp_path / "copy", runs="a")
