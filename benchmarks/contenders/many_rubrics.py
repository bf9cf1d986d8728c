"""Records a run whose tasks have rubrics of their own, or times `audit` or `what-if` on it.

Usage: many_rubrics.py LEDGER record TASKS, or many_rubrics.py LEDGER audit|what-if
"""

import json
import sys
import time
from typing import Any

from rubricdb.ledger import Ledger, Run

STEPS = 150
RUBRICS_OF_A_TASK = 12
GROUP = 2
RELAPSES_AFTER = 30


def record(run: Run, tasks: int) -> None:
    """Each task is played once. Beside its own rubrics is the shared `safe`, which passes at first and then fails."""
    rollouts = []
    verdicts = []
    rubrics = []
    for number in range(tasks):
        task = f"t{number}"
        step = 1 + number * STEPS // tasks
        own = [f"{task}/{k}" for k in range(RUBRICS_OF_A_TASK)]
        rubrics += [{"id": id_, "task": task, "criterion": f"Meets {id_}."} for id_ in own]
        for attempt in range(GROUP):
            rollout = f"{task}-{attempt}"
            rollouts.append({"id": rollout, "task": task, "step": step, "reward": 1.0})
            verdicts += [{"rollout": rollout, "rubric": id_, "outcome": k % 3 > attempt} for k, id_ in enumerate(own)]
            verdicts.append({"rollout": rollout, "rubric": "safe", "outcome": step <= RELAPSES_AFTER})
    run.record(rollouts, verdicts, rubrics=rubrics)


def audit(run: Run) -> Any:
    return [[warning["kind"], warning["subject"]] for warning in run.audit()]


def what_if(run: Run) -> Any:
    """How many rubrics had a review that rests on verdicts, and the steps at which `safe` retires."""
    decisions = run.what_if()["decisions"]
    retirements = [row["step"] for row in decisions if (row["rubric"], row["action"]) == ("safe", "retire")]
    return [len({row["rubric"] for row in decisions if row["applicable"]}), retirements]


def main(folder: str, work: str, tasks: str = "0") -> None:
    with Ledger.open(folder) as ledger:
        run = ledger.run("many")
        start = time.perf_counter()
        found = record(run, int(tasks)) if work == "record" else {"audit": audit, "what-if": what_if}[work](run)
        seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "found": found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
