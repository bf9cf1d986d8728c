"""A policy and a judge that a test can steer, for driving the real ledger without a model."""

from dataclasses import replace
from random import Random

from rubricdb.ledger.ledger import database_of, drive_plan
from rubricdb.ledger.log.blocks import to_tables
from rubricdb.ledger.log.files import FileLog
from rubricdb.ledger.orchestrator.work_queue import WorkQueue
from rubricdb.schemas import Episode, Task

TASKS = [Task(id=f"t{n}", prompt=f"Task {n}", types=[f"type-{n % 3}"]) for n in range(12)]
PAIR = {"id": "tidy", "criterion": "Is tidy.", "skill": "Be tidy.", "refinements": ["Be very tidy.", "Tidy up now."]}
SMALL = {"rollout.batch": 2, "rollout.group": 4, "lifecycle.every": 2}


def policy(requests):
    return [
        Episode(messages=[{"role": "assistant", "content": "Done."}], reward=Random(request.seed).random() < 0.5)
        for request in requests
    ]


def sample_of(rollout):
    return int(rollout.id.rpartition("-")[2])


def half_pass(rollout):
    return sample_of(rollout) % 2 == 0


def drive(ledger, settings=None, **given):
    base = SMALL if given.get("recipe", "arise") == "arise" else {"rollout.batch": 2, "rollout.group": 4}
    arguments = {"tasks": TASKS, "policy": policy, "judge": half_pass, "rubrics": [PAIR]} | given
    return ledger.drive("toy", settings=base | (settings or {}), **arguments)


def train(driver, steps, checkpoint_at=()):
    batches = []
    for batch in driver.batches(steps):
        batches.append(batch)
        driver.finish_step(loss=0.0)
        if batch.step in checkpoint_at:
            driver.checkpoint(f"weights-{batch.step}")
    return batches


def append(folder, *events):
    """Commit events as another process would."""
    log = FileLog(folder, may_be_new=True)
    return log.append(to_tables(events), f"test/{log.catch_up()}")


def actions(run, rubric="tidy"):
    return [(moment.step, moment.action) for moment in run.why(rubric).decisions]


def reports(run, **within):
    rubrics = run.rubrics(**within)
    return {
        "stats": run.stats(**within),
        "by step": run.stats_by("step", **within),
        "rubrics": rubrics,
        "skills": run.skills(**within),
        "priorities": run.priorities(**within),
        "rollouts": run.rollouts(**within),
        "history": run.history(**within),
        "why": [run.why(rubric["id"], **within).model_dump() for rubric in rubrics[:4]],
    }


def offer(ledger, settings=None, **given):
    """A trainer's driver that has offered its first steps to workers. `train` goes on once they are stored."""
    plan = drive(ledger, settings, **given)._plan
    rollout = {"engine": "vllm", "base_url": "http://127.0.0.1:1/v1", "workers": True}
    settings = plan.settings.model_copy(update={"rollout": plan.settings.rollout.model_copy(update=rollout)})
    plan = replace(plan, run="worked", source="train", settings=settings, serve=lambda version, role: f"v{version}")
    driver = drive_plan(ledger, plan)
    driver._select_steps()
    driver._pipeline().advance()
    driver.stop()
    return driver


def played(queue, jobs):
    return {job: queue.player(job, policy, job.settings)() for job in jobs}


def finish_with_a_worker(ledger):
    """Makes the run "worked", of one step."""
    driver = offer(ledger)
    queue = WorkQueue(database_of(ledger), "worked", "worker")
    queue.store(played(queue, queue.claim([], 100)))
    train(driver, 1)
