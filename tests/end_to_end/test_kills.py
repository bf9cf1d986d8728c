"""Real SIGKILLs: invariants 1 and 6 of docs/architecture.md."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.ledger import database_of

from support import toy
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
from rubricdb.trainers.learning.learner import Learner

def save_half(self, folder):
    self.model.save_pretrained(folder)
    os.kill(os.getpid(), signal.SIGKILL)

Learner.save = save_half
main()
"""


@pytest.mark.slow
@pytest.mark.one_core
def test_6_training_that_is_killed_selects_the_same_batches_and_reaches_the_same_weights(folder, tmp_path, tiny_model):
    from support.tiny_model import write_config

    train = ["train", write_config(tmp_path, tiny_model), "--set", "steps=10"]
    train += ["--set", "train.updates=2", "--set", "train.schedule=cosine"]
    on_the_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    unbroken = rubricdb(*train, "--ledger", tmp_path / "unbroken", env=on_the_cpu)
    in_step_7 = on_the_cpu | {"KILL_AT_RESET": str(4 + 6 * 8 + 3)}
    run(*COMMAND, *train, env=in_step_7, status=-signal.SIGKILL)
    assert rubricdb("runs")[0]["step"] == 6
    (at_step_5,) = folder.glob("checkpoints/*/*")

    run(sys.executable, "-c", KILLED_WHILE_SAVING, *train, env=on_the_cpu, status=-signal.SIGKILL)
    assert rubricdb("runs")[0]["step"] == 10
    assert len(list(folder.glob("checkpoints/*/*"))) == 2 and (at_step_5 / "rubricdb.json").exists()

    resumed = rubricdb(*train, env=on_the_cpu)
    assert (resumed["weights_sha256"], resumed["held_out"]) == (unbroken["weights_sha256"], unbroken["held_out"])
    assert [branch["from_step"] for branch in rubricdb("runs")[0]["branches"]] == [5, 5]
    assert rubricdb("history", "--kind", "batch") == rubricdb(
        "history", "--kind", "batch", "--ledger", tmp_path / "unbroken"
    )
    assert len(list(folder.glob("checkpoints/*/*"))) == 1
    assert rubricdb("replay")["mismatches"] == []
