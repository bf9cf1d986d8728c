"""Usage: WORK ROLLOUTS LEDGER. Each work is a function here."""

import sys
import time
from typing import Any

import pyarrow as pa
from long_workload import ARRAYS, episode, rollout
from workload import answer, timed

from rubricdb.ledger import Batch, Ledger

work, count, location = sys.argv[1], int(sys.argv[2]), sys.argv[3]
_IN_A_CALL = 32


def write(ledger: Ledger) -> None:
    def record(rows: list[dict[str, Any]]) -> None:
        ledger.run("bench").record(rows, [{"rollout": row["id"], "rubric": "k", "outcome": "pass"} for row in rows])
        ledger.flush()

    answer(seconds=timed(record, [list(map(rollout, range(count)))]), rollouts=ledger.run("bench").stats()["rollouts"])


def read(ledger: Ledger) -> None:
    import torch

    start = time.perf_counter()
    rollouts = ledger.run("bench").read_rollouts()
    tensors = [[torch.from_numpy(one.array(name)) for name in ARRAYS] for one in rollouts]
    answer(seconds=time.perf_counter() - start, checksum=sum(int(ids.sum()) for ids, _, _ in tensors))


def stream(ledger: Ledger) -> None:
    for first in range(0, count, _IN_A_CALL):
        ledger.run("bench").record(list(map(rollout, range(first, first + _IN_A_CALL))))
    assert ledger.run("bench").stats()["rollouts"] == count


def resend(ledger: Ledger) -> None:
    ledger.run("bench").record([rollout(0)])
    assert ledger.run("bench").stats()["rollouts"] == count


def _loss(batch: Batch) -> float:
    return sum(batch.loss(sample, sample.sampled_logprobs).value for sample in batch)


def drive(ledger: Ledger) -> None:
    driver = ledger.drive(
        "bench",
        tasks=[f"Task {number}" for number in range(count)],
        policy=lambda requests: list(map(episode, range(len(requests)))),
        judge=lambda rollout: True,
        rubrics=[{"id": "k", "criterion": "Is made up."}],
        settings={"rollout.batch": count // 8, "rollout.group": 8},
    )
    for batch in driver.batches(steps=2):
        assert len(batch) == count
        driver.finish_step(loss=_loss(batch))
        del batch  # Or it would be held while the next is sampled.


pa.array([])  # PyArrow imports pandas at its first use, and nobody's imports are timed.
with Ledger.open(location) as opened:
    {one.__name__: one for one in (write, read, stream, resend, drive)}[work](opened)
