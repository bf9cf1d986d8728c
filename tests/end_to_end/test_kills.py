"""Real SIGKILLs: invariants 1 and 6 of docs/architecture.md."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.ledger import database_of

from support import toy
from support.buckets import objects_at
from support.processes import COMMAND, SMALL_SIMULATION, commit_files, kill_when, rubricdb, run

WRITER = """
import itertools, sys
import numpy as np
from rubricdb.ledger import Ledger
from rubricdb.schemas import Rollout, Verdict

places = np.arange(int(sys.argv[2]))
with Ledger.open() as ledger:
    for n in itertools.count():
        ids = [f"{sys.argv[1]}-{n}-{part}" for part in range(3)]
        verdicts = [Verdict(rollout=id, rubric="r", outcome="pass") for id in ids]
        tokens = dict(token_ids=places + n, loss_mask=places > 0, logprobs=-places / 2)
        ledger.run("x").record([Rollout(id=id, task=f"{sys.argv[1]}-{n}", **tokens) for id in ids], verdicts)
        ledger.flush()
        print(f"{sys.argv[1]}-{n}", flush=True)
"""


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize(("tokens", "pieces"), [(2, 0), (480_000, 2)], ids=["small commits", "large commits"])
def test_1_what_was_acknowledged_survives_whole_and_a_retry_adds_nothing(folder, tokens, pieces):
    def write_until(name, commits):
        command = sys.executable, "-c", WRITER, name, tokens
        return kill_when(lambda: len(list(folder.glob("commits/0*/*"))) >= commits, *command).split()

    acknowledged = set()
    for commits in (10, 30, 51):  # Each writer starts again from its first fact, and two send the very same ones.
        with ThreadPoolExecutor(3) as pool:
            acknowledged.update(*pool.map(write_until, "aab", [commits] * 3))
    assert verify(folder)["ok"]
    with Ledger.open(folder) as ledger:
        sizes = dict(ledger.sql("SELECT task, count(*) FROM rollouts GROUP BY task").rows())
        assert len(acknowledged) > 40 and acknowledged <= sizes.keys()
        assert set(sizes.values()) == {3}
        assert ledger.run().stats()["verdicts"] == 3 * len(sizes)
        assert len(database_of(ledger).log.read(1).footer.pieces) == pieces
        for rollout in ledger.run().read_rollouts():
            assert np.array_equal(rollout.array("token_ids"), np.arange(tokens) + int(rollout.task.partition("-")[2]))


@pytest.mark.slow
@pytest.mark.one_core
def test_6_a_simulation_that_is_killed_again_and_again_ends_as_an_unbroken_one(folder, simulated_once):
    command = [*COMMAND, "simulate", *SMALL_SIMULATION, "--steps", 30]
    for commits in (1, 9, 28, 50, 77, 104, 131):
        kill_when(lambda commits=commits: len(commit_files(folder)) >= commits, *command)
        assert verify(folder)["ok"]
    run(*command)
    with Ledger.open(folder) as killed, Ledger.open(simulated_once) as unbroken:
        assert toy.reports(killed.run()) == toy.reports(unbroken.run())
        assert killed.run().replay() == unbroken.run().replay()


KILLED_WHILE_SAVING = """
import os, signal
from rubricdb.cli.main import main
from rubricdb.ledger.log.bucket.objects import Objects

put = Objects.put

def put_half(self, name, file):
    put(self, name, file)
    if "checkpoints" in self.address.prefix:
        os.kill(os.getpid(), signal.SIGKILL)

Objects.put = put_half
main()
"""


@pytest.mark.slow
@pytest.mark.one_core
def test_6_training_that_is_killed_selects_the_same_batches_and_reaches_the_same_weights(
    bucket, tmp_path, tiny_model, monkeypatch
):
    """Each start is on a new host, which has only the bucket's address and keys. The unbroken run is in a folder."""
    from support.tiny_model import write_config

    hosts = count()

    def on_a_new_host(**variables):
        return os.environ | {"RUBRICDB_MIRRORS": str(tmp_path / f"host-{next(hosts)}"), **variables}

    def checkpoints():
        return {name.split("/")[2] for name in objects_at(bucket) if name.startswith("checkpoints/")}

    monkeypatch.setenv("RUBRICDB_LEDGER", bucket)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    train = ["train", write_config(tmp_path, tiny_model), "--set", "steps=10"]
    train += ["--set", "train.updates=2", "--set", "train.schedule=cosine"]
    unbroken = rubricdb(*train, "--ledger", tmp_path / "unbroken")
    in_step_7 = on_a_new_host(KILL_AT_RESET=str(4 + 6 * 8 + 3))
    run(*COMMAND, *train, env=in_step_7, status=-signal.SIGKILL)
    assert rubricdb("runs")[0]["step"] == 6
    (at_step_5,) = checkpoints()

    run(sys.executable, "-c", KILLED_WHILE_SAVING, *train, env=on_a_new_host(), status=-signal.SIGKILL)
    assert rubricdb("runs")[0]["step"] == 10
    assert len(checkpoints()) == 2 and at_step_5 in checkpoints()

    resumed = rubricdb(*train, env=on_a_new_host())
    assert (resumed["weights_sha256"], resumed["held_out"]) == (unbroken["weights_sha256"], unbroken["held_out"])
    assert [branch["from_step"] for branch in rubricdb("runs")[0]["branches"]] == [5, 5]
    assert rubricdb("history", "--kind", "batch") == rubricdb(
        "history", "--kind", "batch", "--ledger", tmp_path / "unbroken"
    )
    assert checkpoints() == {resumed["checkpoint"].rpartition("/")[2]} and resumed["checkpoint"].startswith(bucket)
    assert not list(tmp_path.glob("host-2/**/step-*"))
    assert rubricdb("replay")["mismatches"] == []
