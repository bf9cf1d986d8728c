"""Usage: WORKERS COMMITS LEDGER. The workers take turns, so each commit follows one by every other worker."""

import sys
import time

from workload import answer, one_rollout

from rubricdb.ledger import Ledger

count, commits, location = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
workers = [Ledger.open(location) for _ in range(count)]


def commit(number: int) -> None:
    worker = workers[number % count]
    worker.run("bench").record(*one_rollout(number))
    worker.flush()


warm_up = 2 * count
for number in range(warm_up):
    commit(number)
start = time.process_time()
for number in range(warm_up, warm_up + commits):
    commit(number)
seconds = time.process_time() - start
commit(0)
commit(count - 1)
stats = workers[0].run("bench").stats()
answer(seconds=seconds / commits, rollouts=stats["rollouts"] - warm_up, verdicts=stats["verdicts"])
