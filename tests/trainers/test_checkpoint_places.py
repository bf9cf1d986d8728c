"""Where `train` keeps its checkpoints when the ledger is shared, and the weights that it sends to vLLM."""

import sys

import pytest

from rubricdb.ledger import Ledger
from rubricdb.schemas.errors import LedgerUnreachable
from rubricdb.trainers.checkpoints import Checkpoints

from support import toy
from support.bucket_proxy import refusing
from support.buckets import objects_at, store_at
from support.processes import setting

STAY_HERE = "A topic holds no checkpoints"


def write_weights(folder):
    (folder / "weights").write_text("learnt")


@pytest.mark.slow
@pytest.mark.one_core
def test_a_run_on_a_topic_goes_to_another_host_once_its_checkpoints_are_in_a_bucket(
    config, topic, bucket, tmp_path, cli, monkeypatch
):
    def on_a_new_host(name, *arguments):
        monkeypatch.setenv("RUBRICDB_MIRRORS", str(tmp_path / name))
        return cli(*arguments, "--ledger", topic, "--json")

    in_the_bucket = setting(f"train.checkpoint_dir={bucket}")
    first = on_a_new_host("first", "train", config, *setting("steps=1"))
    assert first.err.count(STAY_HERE) == 1 and ".empty" not in first.json["checkpoint"]
    assert "or on another host" in on_a_new_host("second", "train", config).err

    moved = on_a_new_host("first", "train", config, *in_the_bucket, *setting("steps=2"))
    assert STAY_HERE not in moved.err and moved.json["checkpoint"].startswith(f"{bucket}/tiny-")
    assert on_a_new_host("second", "train", config, *in_the_bucket, *setting("steps=3")).json["step"] == 3
    assert len({name.split("/")[1] for name in objects_at(bucket)}) == 1
    assert on_a_new_host("third", "evaluate", config).json["step"] == 3
    assert not list(tmp_path.glob("third/**/step-*"))

    store_at(bucket).delete(list(objects_at(bucket)))
    assert "is gone" in on_a_new_host("third", "train", config).err


@pytest.mark.parametrize(
    ("place", "said"), [("s3://absent/x", "There is no bucket 'absent'"), ("hdfs://x/y", "and not at hdfs://")]
)
def test_a_place_that_cannot_hold_checkpoints_is_refused_at_the_start(
    bucket, tmp_path, folder, cli, monkeypatch, place, said
):
    from support.tiny_model import write_config

    monkeypatch.setattr(sys, "path", list(sys.path))
    result = cli("train", write_config(tmp_path, "none"), *setting(f"train.checkpoint_dir={place}"))
    assert (result.status, said in result.err, folder.exists()) == (2, True, False), result.err


def test_an_upload_that_fails_keeps_the_last_checkpoint_and_records_nothing(bucket, spoiler, monkeypatch):
    monkeypatch.setenv("RUBRICDB_BUCKET_PATIENCE_S", "0")
    with Ledger.open(bucket) as ledger:
        driver = toy.drive(ledger, settings={"train.keep_checkpoints": 1})
        checkpoints = Checkpoints(ledger, driver, "toy")
        toy.train(driver, 1)
        checkpoints.save(write_weights, "old")
        (old,) = driver.checkpoints()
        toy.train(driver, 2)
        spoiler.spoil([refusing(503)] * 100, lambda request: request.path.endswith("/weights"))
        with pytest.raises(LedgerUnreachable, match="503"):
            checkpoints.save(write_weights, "new")
        spoiler.behave()
        assert driver.checkpoints() == [old] and objects_at(old)["weights"] == b"learnt"
        assert not list(ledger.folder.rglob("step-*"))
        checkpoints.save(write_weights, "new")
        assert objects_at(old) == {} and objects_at(driver.checkpoints()[-1])["weights"] == b"learnt"


def test_an_address_as_the_folder_for_vllms_weights_is_refused_at_the_start(tmp_path, folder, cli):
    config = tmp_path / "config.toml"
    config.write_text('run = "qa"\ntasks.train = "tasks.jsonl"\nmodel.name = "any"\nrollout.engine = "vllm"')
    result = cli("train", config, *setting("rollout.weights_dir=s3://bucket/weights"))
    assert (result.status, folder.exists()) == (2, False)
    assert "rollout.weights_dir is a folder" in result.err and "not at s3://" in result.err
