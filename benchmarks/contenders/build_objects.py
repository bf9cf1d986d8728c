"""Usage: STEPS. Builds what `record_rubricdb.py` records as objects, and stores nothing."""

import sys

from workload import Step, answer, steps, timed

from rubricdb.schemas import Rollout, Verdict

built: list[int] = []


def build(step: Step) -> None:
    built.append(len([Rollout(**row) for row in step.rollouts]) + len([Verdict(**row) for row in step.verdicts]))


answer(seconds=timed(build, steps(int(sys.argv[1]))), events=sum(built))
