"""`copy`: backups, moves among folders, topics and buckets, and redaction."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from threading import Event

import pyarrow.parquet as pq
import pytest

from rubricdb.importers import import_files
from rubricdb.ledger import Ledger, copy, verify
from rubricdb.ledger.backup.redacting import Mask
from rubricdb.schemas import BadInput, DamagedLedger, Episode, Rollout, Task, Verdict

from support import toy
from support.bucket_proxy import refusing
from support.buckets import objects_at, store_at
from support.processes import commit_files, snapshot

SECRET = "sk-live-9f3Kq"
TOKENS = {"token_ids": [7, 8], "loss_mask": [False, True], "logprobs": [0.0, -1.0]}


def leaking(requests):
    said = {0: f"The key is {SECRET}."}
    return [
        Episode(messages=[{"role": "assistant", "content": said.get(n % 4, "Done.")}], reward=n % 2, **TOKENS)
        for n in range(len(requests))
    ]


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    with Ledger.open(tmp_path_factory.mktemp("trained")) as ledger:
        toy.train(toy.drive(ledger, policy=leaking), 2, checkpoint_at=[2])
    return ledger.folder


@pytest.fixture
def source(trained_once, folder):
    return shutil.copytree(trained_once, folder)


def commits(folder):
    return [path.read_bytes() for path in commit_files(folder)]


def all_text(folder):
    """Every value and footer of every file, read without the package."""
    files = [pq.ParquetFile(path) for path in commit_files(folder)]
    return "".join(f"{file.read().to_pylist()}{file.metadata.metadata}" for file in files)


@pytest.mark.real_database
def test_a_move_among_the_three_kinds_keeps_every_byte(source, topic, bucket, tmp_path, cli, monkeypatch):
    before, head = snapshot(source), verify(source)["head"]
    route = [source, topic, bucket, tmp_path / "back", f"{bucket}-2", f"{topic}-2", tmp_path / "back again"]
    for host, (here, there) in enumerate(pairwise(route)):
        monkeypatch.setenv("RUBRICDB_MIRRORS", str(tmp_path / f"host {host}"))
        assert cli("copy", there, "--ledger", here, "--json").json["head"] == verify(there)["head"] == head
    assert commits(route[-1]) == commits(source) and snapshot(source) == before
    for address in (topic, bucket):
        with Ledger.open(address) as moved, Ledger.open(source) as original:
            assert toy.reports(moved.run()) == toy.reports(original.run())
            assert [batch.step for batch in toy.train(toy.drive(moved), 3)] == [3]
    assert "lies inside it" in cli("copy", f"{bucket}/inside", "--ledger", bucket).err


def test_a_live_ledger_is_copied_as_it_stood(location, tmp_path):
    started, copied = Event(), Event()

    def write():
        with Ledger.open(location) as ledger:
            while not copied.is_set():
                ledger.run("x").record([Rollout(id=os.urandom(8).hex(), task="t")])
                ledger.flush()
                started.set()

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            assert started.wait(60)
            backup = copy(location, tmp_path / "backup")
        finally:
            copied.set()
        writing.result()
    assert verify(tmp_path / "backup")["head"] == backup["head"] and verify(location, backup["head"])["ok"]


def test_a_copy_that_was_stopped_is_no_ledger_or_can_be_resumed(source, location, tmp_path):
    target = location if "://" in location else tmp_path / "new" / "backup"

    def stop(done, total):
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy(source, target, progress=stop)
    assert not (tmp_path / "new").exists()
    result = copy(source, target, resume=True)
    assert (result["head"], result["commits"] - result["added"]) == (verify(source)["head"], 3 * (target == location))


def test_a_backup_is_added_to_only_when_asked_and_only_while_it_is_behind(source, tmp_path, cli):
    backup = tmp_path / "backup"
    copy(source, backup)
    toy.append(source, Rollout(run="x", id="later", task="t"))
    assert "--resume" in cli("copy", backup).err
    assert cli("copy", backup, "--resume", "--json").json["added"] == 1 and commits(backup) == commits(source)
    toy.append(backup, Rollout(run="x", id="its own", task="t"))
    before = snapshot(backup)
    assert "gone its own way" in cli("copy", backup, "--resume").err and snapshot(backup) == before


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["SOURCE"], "the ledger itself"),
        (["SOURCE/inside"], "lies inside it"),
        ([" "], "Name a new folder"),
        (["file"], "file"),
        (["ftp://host/ledger"], "cannot be at a ftp:// address"),
        (["new", "--ledger", "absent"], "There is no ledger"),
        (["new", "--redact", "("], "not a regular expression"),
        (["new", "--redact", "x*"], "even an empty text"),
        (["new", "--redact", SECRET, "--resume"], "cannot be resumed"),
        (["new", "--redact", "seed"], "Make the pattern narrower"),
    ],
)
def test_a_bad_request_changes_nothing(source, tmp_path, cli, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("mine")
    before = snapshot(tmp_path)
    result = cli("copy", *(word.replace("SOURCE", str(source)) for word in arguments))
    assert (result.status, said in result.err, snapshot(tmp_path) == before) == (2, True, True), result.err


@pytest.mark.parametrize("redact", [None, SECRET])
def test_damage_is_not_copied(source, tmp_path, redact):
    damaged = commit_files(source)[3]
    damaged.write_bytes(damaged.read_bytes().replace(b"PAR1", b"PAR2", 1))
    with pytest.raises(DamagedLedger, match=damaged.name):
        copy(source, tmp_path / "backup", redact=redact)
    assert not (tmp_path / "backup").exists()


def test_the_checkpoints_in_a_ledgers_folder_go_along(folder, tmp_path, caplog):
    with Ledger.open(folder) as ledger:
        driver = toy.drive(ledger, rubrics=[])
        toy.train(driver, 1)
        (folder / "checkpoints/one").mkdir(parents=True)
        (folder / "checkpoints/one/weights").write_text("learnt")
        driver.checkpoint(folder / "checkpoints/one")
    assert copy(folder, tmp_path / "bare", checkpoints=False)["checkpoints"] == []
    assert copy(folder, tmp_path / "whole")["checkpoints"] == ["checkpoints/one"]
    with Ledger.open(tmp_path / "whole") as ledger:
        assert toy.drive(ledger, rubrics=[]).resume_from == str(tmp_path / "whole/checkpoints/one")
    assert (tmp_path / "whole/checkpoints/one/weights").read_text() == "learnt"
    assert not (tmp_path / "bare/checkpoints").exists() and caplog.text == ""
    copy(tmp_path / "bare", tmp_path / "again")
    assert "lacks checkpoints/one, the newest checkpoint of run 'toy'" in caplog.text


@pytest.mark.parametrize(
    "files",
    [{"": b"alone"}, {"/weights": os.urandom(2**20), "/state/é 1": b"", "/state/2": b"2"}],
    ids=["a file", "a folder"],
)
def test_checkpoints_go_to_a_bucket_and_back(folder, bucket, tmp_path, caplog, monkeypatch, files):
    monkeypatch.setattr("rubricdb.ledger.log.bucket.trees.CHUNK_BYTES", 300_000)
    saved = {f"checkpoints/one{name}": data for name, data in files.items()}
    with Ledger.open(folder) as ledger:
        toy.train(driver := toy.drive(ledger, rubrics=[]), 1)
        for name, data in saved.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        driver.checkpoint(folder / "checkpoints/one")
    assert copy(folder, bucket)["checkpoints"] == ["checkpoints/one"]
    store_at(bucket).delete(min(saved))  # As if the copy had been cut short.
    assert copy(folder, bucket, resume=True)["checkpoints"] == ["checkpoints/one"]
    assert objects_at(bucket).items() >= saved.items()
    with Ledger.open(bucket) as ledger:
        assert toy.drive(ledger, rubrics=[]).resume_from == f"{bucket}/checkpoints/one"
    assert copy(bucket, tmp_path / "back")["checkpoints"] == ["checkpoints/one"]
    assert {name: (tmp_path / "back" / name).read_bytes() for name in saved} == saved and caplog.text == ""


def test_half_a_checkpoint_in_a_bucket_is_taken_for_none(folder, bucket, spoiler, tmp_path, caplog):
    with Ledger.open(folder) as ledger:
        toy.train(driver := toy.drive(ledger), 1)
        (folder / "checkpoints/one").mkdir(parents=True)
        for name in "ab":
            (folder / f"checkpoints/one/{name}.bin").write_text(name)
        driver.checkpoint(folder / "checkpoints/one")
    spoiler.spoil([None, refusing(403)], lambda request: request.path.endswith(".bin"))
    with pytest.raises(BadInput, match="refused"):
        copy(folder, bucket)
    assert copy(bucket, tmp_path / "back")["checkpoints"] == [] and "lacks checkpoints/one" in caplog.text
    copy(folder, bucket, resume=True)
    assert copy(bucket, tmp_path / "back", resume=True)["checkpoints"] == ["checkpoints/one"]
    assert sorted(path.name for path in (tmp_path / "back/checkpoints/one").iterdir()) == ["a.bin", "b.bin"]


def test_a_redaction_masks_the_text_drops_its_tokens_and_names_its_source(source, location, tmp_path, cli):
    target = location if "://" in location else tmp_path / "clean"
    before, head = snapshot(source), verify(source)["head"]
    result = cli("copy", target, "--redact", r"sk-live-\w+", "--json").json
    assert result["redacted"] == {"texts": 1, "rollouts": 4, "fields": ["rollouts.messages"]}
    assert result["source_head"] == head != result["head"] == verify(target)["head"] and snapshot(source) == before
    with Ledger.open(target) as clean, Ledger.open(source) as original:
        assert SECRET in all_text(source) and "sk-live" not in all_text(clean.folder)
        assert clean.sql("SELECT source_head FROM redactions").item() == head
        assert toy.reports(clean.run()) == toy.reports(original.run())
        assert clean.run().replay()["mismatches"] == []
        events = "FROM events WHERE type != 'ledger_redacted' ORDER BY commit, row"
        assert clean.sql(events).equals(original.sql(events))
        assert clean.run().show("1-0000-0")["messages"][0]["content"] == "The key is [redacted-1]."
        rows = [row for path in commit_files(clean.folder) for row in pq.read_table(path).to_pylist()]
    for row in (row for row in rows if row["type"] == "rollout"):
        tokens = {name: row.get(f"rollout__{name}") for name in TOKENS}
        assert tokens == (dict.fromkeys(TOKENS) if "redacted" in row["rollout__messages"] else TOKENS)


def test_a_secret_is_found_wherever_text_is_kept(folder, tmp_path):
    secret, other = 'pa"ss\\wörd/1', "second-secret"
    with Ledger.open(folder) as ledger:
        run = ledger.run(f"run {other}")
        call = {"role": "assistant", "tool_calls": [{"function": {"arguments": {"nested": [secret]}}}]}
        ids = [f"r {secret}", f"r {other}"]
        run.record(
            [Rollout(id=id_, task="t", messages=[call], details={secret: 1}, guidance=secret) for id_ in ids],
            [
                Verdict(rollout=id_, rubric="a", outcome=id_ == ids[0], reason=secret, raw=secret, fingerprint=secret)
                for id_ in ids
            ],
            tasks=[Task(id="t", prompt=secret, types=[secret], data={"pin": 4111222233334444})],
        )
        run.distrust_judge("default", steps=(9, 9), reason=other, by="someone")
    copy(folder, tmp_path / "clean", redact=[r'pa"ss\\wörd/1', other, r"4111\d+"])
    text = all_text(tmp_path / "clean")
    assert [piece for piece in ("rd/1", "secret", "4111222233334444") if piece in text] == []
    with Ledger.open(tmp_path / "clean") as ledger:
        assert [(row["passed"], row["failed"]) for row in ledger.run().rubrics()] == [(1, 1)]


def test_tokens_go_where_they_may_spell_what_the_transcript_does_not(folder, tmp_path):
    tasks = [Task(id="clean", prompt="p"), Task(id="prompt", prompt=SECRET), Task(id="data", data={"key": SECRET})]
    with Ledger.open(folder) as ledger:
        ledger.run("x").record([Rollout(id=task.id, task=task.id, **TOKENS) for task in tasks])
        ledger.run("x").add_skill("leaky", text=SECRET, reason="r", by="ada")
        ledger.run("x").record(
            [Rollout(id="skill", task="clean", skills=["leaky"], skill_versions=[1], **TOKENS)], tasks=tasks
        )
        ledger.run("y").record([Rollout(id="other run", task="prompt", **TOKENS)])
        masked = [{"role": "assistant", "content": "The key is [secret]."}]
        ledger.run("y").record([Rollout(id="masked before", task="t", messages=masked, **TOKENS)])
    assert copy(folder, tmp_path / "clean", redact=SECRET)["redacted"]["rollouts"] == 4
    rows = [row for path in commit_files(tmp_path / "clean") for row in pq.read_table(path).to_pylist()]
    assert [row["rollout__id"] for row in rows if row.get("rollout__token_ids")] == ["clean", "other run"]


def test_a_secret_is_found_in_json_that_is_held_as_text(folder, tmp_path):
    arguments = json.dumps({"command": 'login --password p"ä\\ss'})
    with Ledger.open(folder) as ledger:
        call = {"role": "assistant", "tool_calls": [{"function": {"name": "shell", "arguments": arguments}}]}
        ledger.run("x").record([Rollout(id="r", task="t", messages=[call])])
    copy(folder, tmp_path / "clean", redact=r'p"ä\\ss')
    with Ledger.open(tmp_path / "clean") as ledger:
        shown = ledger.run().show("r")["messages"][0]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(shown) == {"command": "login --password [redacted-1]"}


def test_patterns_that_overlap_leave_no_piece():
    assert Mask(["abc", "bcde", "x"]).text("abcde x abcde") == "[redacted-1] [redacted-2] [redacted-1]"


def test_a_mask_is_not_masked_again():
    assert Mask([r"\d+"]).text('[redacted-7] "4\\n"') == '[redacted-7] "[redacted-1]\\n"'


def test_a_pattern_that_matches_nothing_says_so_and_a_second_redaction_counts_on(source, tmp_path, cli):
    assert "matched nothing" in cli("copy", tmp_path / "same", "--redact", "absent").out
    assert commits(tmp_path / "same")[:-1] == commits(source)
    copy(source, tmp_path / "once", redact=SECRET)
    copy(tmp_path / "once", tmp_path / "twice", redact="The key")
    assert "[redacted-2] is [redacted-1]." in all_text(tmp_path / "twice")


@pytest.mark.parametrize("redact", [None, SECRET])
def test_a_commit_in_parts_is_copied_whole(folder, topic, tmp_path, monkeypatch, redact):
    monkeypatch.setattr("rubricdb.ledger.ingest.importing.commit.PART_BYTES", 1)
    (tmp_path / "rows.csv").write_text(f"rollout,task,rubric,outcome,reason\nr1,t,a,pass,{SECRET}\nr2,t,a,fail,no\n")
    with Ledger.open(folder) as ledger:
        import_files(ledger, [tmp_path / "rows.csv"])
    copy(folder, topic, redact=redact)
    copy(topic, tmp_path / "back")
    assert list((tmp_path / "back/commits/parts").iterdir()) and verify(tmp_path / "back")["ok"]
    with Ledger.open(tmp_path / "back") as ledger:
        assert set(ledger.sql("SELECT reason FROM verdicts")["reason"]) == {"[redacted-1]" if redact else SECRET, "no"}


def test_a_step_that_was_open_at_a_redaction_is_played_again(source, tmp_path):
    with Ledger.open(source) as ledger:
        next(toy.drive(ledger, policy=leaking).batches(3))
    copy(source, tmp_path / "clean", redact=SECRET)
    with Ledger.open(tmp_path / "clean") as ledger:
        (batch,) = toy.train(toy.drive(ledger, policy=leaking), 3)
        assert batch.step == 3 and all(sample.token_ids for sample in batch)
        assert (ledger.runs()[0]["branch"], ledger.run().replay()["mismatches"]) == (1, [])


def test_a_destination_that_another_process_takes_first_is_left_to_it(source, tmp_path):
    def rival(done, total):
        if done == total:
            toy.append(tmp_path / "backup", Rollout(run="x", id="theirs", task="t"))

    with pytest.raises(BadInput, match="Another process"):
        copy(source, tmp_path / "backup", progress=rival)
    assert verify(tmp_path / "backup")["commits"] == 1
