"""Usage: STEPS LEDGER. Whatever of a step is not the model's, the environment's or the judge's counts as the ledger's.

So the rules count too, and so does syncing a checkpoint. It answers with both clocks after each step.
"""

import sys
import time
from pathlib import Path
from typing import Any

from timed_training import train
from workload import answer

from rubricdb.judges.function import FunctionJudge
from rubricdb.ledger import Ledger
from rubricdb.trainers.distributed.rank import Rank
from rubricdb.trainers.learning.learner import Learner

CONFIG = Path(__file__).parents[2] / "examples/lookup/config.toml"
NOT_THE_LEDGERS = {
    Rank: ("prepare_engine", "begin_rollouts", "play_for", "end_rollouts", "save", "weights_sha256"),
    Learner: ("update",),
    FunctionJudge: ("assess",),
}
spent: list[float] = []
marks: list[tuple[float, float]] = []


def time_calls(owner: type, name: str) -> None:
    method = getattr(owner, name)

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = method(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    setattr(owner, name, timed)


for owner, names in NOT_THE_LEDGERS.items():
    for name in names:
        time_calls(owner, name)
with Ledger.open(sys.argv[2]) as ledger:
    train(ledger, CONFIG, {"steps": int(sys.argv[1])}, lambda: marks.append((time.perf_counter(), sum(spent))))
answer(marks=[{"step": now, "ledger": now - others} for now, others in marks])
