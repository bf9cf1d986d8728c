"""Which rollouts are shown ARISE's skills, under the settings that narrow that."""

import pytest

from rubricdb.schemas import Task
from rubricdb.schemas.errors import BadInput

from support import toy

SHOWN = ["tidy/skill"]
WHOLE_EPOCHS = {"sampler": "uniform", "rollout.batch": 12, "lifecycle.every": 1}


def fails_on_type_0(task):
    return False if "type-0" in task.types else None


def with_tokens(**fields):
    tokens = {"token_ids": [1, 2, 3], "loss_mask": [0, 0, 1], "logprobs": [0, 0, -1]}
    return lambda requests: [{"reward": 0, **tokens, **fields} for _ in requests]


def shown_by_task(run, step):
    return {row["task"]: row["skills"] for row in run.rollouts(steps=(step, step))}


@pytest.mark.parametrize("lag", [0, 1])
def test_a_task_is_shown_only_the_skills_whose_rubrics_apply_to_it(ledger, lag):
    settings = WHOLE_EPOCHS | {"guidance.only_applicable": True, "rollout.lag": lag}
    toy.train(toy.drive(ledger, settings, judge=fails_on_type_0), 3)
    run = ledger.run()
    assert shown_by_task(run, 3) == {task.id: SHOWN * ("type-0" in task.types) for task in toy.TASKS}
    assert run.replay()["mismatches"] == []


def test_the_skill_of_a_tasks_own_rubric_is_shown_to_that_task_alone(ledger):
    own = {"id": "own", "task": "t0", "criterion": "Is its own.", "skill": "Be so.", "skill_active": True}
    toy.train(toy.drive(ledger, WHOLE_EPOCHS | {"guidance.only_applicable": True}, rubrics=[own]), 1)
    assert [task for task, skills in shown_by_task(ledger.run(), 1).items() if skills] == ["t0"]


def test_as_published_every_task_is_shown_them(ledger):
    toy.train(toy.drive(ledger, WHOLE_EPOCHS, judge=fails_on_type_0), 2)
    assert shown_by_task(ledger.run(), 2) == {task.id: SHOWN for task in toy.TASKS}


def test_a_new_task_goes_by_its_types_and_is_shown_the_skill_if_they_say_nothing(ledger):
    settings = WHOLE_EPOCHS | {"guidance.only_applicable": True}
    toy.train(toy.drive(ledger, settings, judge=fails_on_type_0), 1, checkpoint_at=[1])
    types = {"alike": ["type-0"], "other": ["type-1"], "both": ["type-0", "type-1"], "new": ["type-9"], "none": []}
    tasks = [Task(id=id_, prompt=id_, types=own) for id_, own in types.items()]
    toy.train(toy.drive(ledger, settings | {"rollout.batch": 5}, judge=fails_on_type_0, tasks=tasks), 2)
    assert shown_by_task(ledger.run(), 2) == {id_: SHOWN * (id_ != "other") for id_ in types}


@pytest.mark.parametrize(("share", "guided"), [(0.5, {2, 3}), (0.1, {3}), (0.75, {1, 2, 3}), (1, {0, 1, 2, 3})])
def test_a_share_of_each_group_is_shown_them(ledger, share, guided):
    batches = toy.train(toy.drive(ledger, {"guidance.guided_share": share}, judge=lambda: False), 3)
    shown = [(toy.sample_of(sample.rollout), list(sample.rollout.skills)) for sample in batches[-1]]
    assert shown == [(number, SHOWN * (number in guided)) for number in range(4)] * 2
    assert ledger.run().replay()["mismatches"] == []


def test_a_rubric_can_retire_on_the_plain_half_of_its_groups_while_its_skill_is_active(ledger):
    settings = {"guidance.guided_share": 0.5, "lifecycle.retire_on_unguided": True}
    toy.train(toy.drive(ledger, settings, judge=lambda rollout: rollout.step > 2), 4)
    retired = ledger.run().why("tidy").decisions[-1]
    assert (retired.step, retired.action, retired.applicable) == (4, "retire", 8)


@pytest.mark.parametrize("share", [0.5, 1])
@pytest.mark.parametrize(("as_scaffold", "placement"), [(False, "system"), (True, "skill-scaffold")])
def test_skills_can_be_shown_as_a_scaffold(ledger, share, as_scaffold, placement):
    settings = {"guidance.guided_share": share, "guidance.as_scaffold": as_scaffold}
    driver = toy.drive(ledger, settings, judge=lambda: False, policy=with_tokens(plain_prompt_ids=[1]))
    *_, last = toy.train(driver, 3)[-1]
    assert (last.rollout.placement, last.token_ids) == (placement, [1, 3] if as_scaffold else [1, 2, 3])
    assert ledger.run().replay()["mismatches"] == []


def test_a_policy_that_gives_no_plain_prompt_is_refused_before_its_rollouts_are_stored(ledger):
    settings = {"guidance.as_scaffold": True}
    with pytest.raises(BadInput, match="needs plain_prompt_ids"):
        toy.train(toy.drive(ledger, settings, judge=lambda: False, policy=with_tokens()), 3)
    assert not ledger.run().rollouts(steps=(3, 3))


def test_a_share_of_nothing_is_refused(ledger):
    with pytest.raises(BadInput, match=r"guidance\.guided_share"):
        toy.drive(ledger, {"guidance.guided_share": 0})
