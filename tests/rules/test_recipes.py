import pytest

from rubricdb.ledger.rules.recipes import recipe_names, resolve_settings
from rubricdb.schemas import BadInput
from rubricdb.schemas.parts import PART_KINDS


def test_the_recipes_pick_their_parts():
    chosen = {
        name: [getattr(resolve_settings({"recipe": name}), kind).name for kind in PART_KINDS] for name in recipe_names()
    }
    assert chosen == {
        "arise": ["adaptive", "arise", "skills", "none", "length", "arise", "arise"],
        "grpo": ["uniform", "none", "none", "none", "task", "outcome", "grpo"],
    }


def test_arise_has_the_papers_constants():
    settings = resolve_settings()
    lifecycle = settings.lifecycle
    assert (settings.steps, settings.rollout.batch, settings.rollout.group) == (150, 32, 8)
    assert (settings.train.lr, settings.train.warmup_steps) == (2e-6, 40)
    assert (lifecycle.every, lifecycle.activate_at, lifecycle.retire_at, lifecycle.min_applicable) == (10, 0.3, 0.9, 1)


def test_choosing_another_part_drops_the_settings_of_the_old_one():
    assert resolve_settings({"loss.cap": 4}, {"loss": "grpo"}, {"loss.kl": 0}).loss.kl == 0
    assert resolve_settings({"loss.cap": 4}, {"loss.name": "arise"}).loss.cap == 4


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"lifecycle.retire_att": 1}, "unknown setting 'lifecycle.retire_att'. Did you mean 'lifecycle.retire_at'"),
        ({"lifecyle.every": 1}, "Did you mean 'lifecycle'"),
        ({"judges.main.functon": "a:b"}, "Did you mean 'judges.main.function'"),
        ({"recipe": "grpo", "lifecycle.every": 5}, "lifecycle.name = 'none'"),
        ({"recipe": "arize"}, "Did you mean 'arise'"),
        ({"gate": "equal"}, "no gate named 'equal'. Choose from 'none', 'equal-rewards'"),
        ({"lifecycle.retire_at": 90}, "lifecycle.retire_at: should be less than or equal to 1"),
        ({"lifecycle.retire_at": float("nan")}, "lifecycle.retire_at"),
        ({"lifecycle.retire_at": 0.2}, "must be below lifecycle.retire_at"),
        ({"lifecycle.version": 7}, "no version 7"),
        ({"rollout.group": 1}, "rollout.group must be 2 or more"),
        ({"steps": True}, "steps: should be a number"),
        ({"rollout": 4}, "rollout: should be a table"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(BadInput) as caught:
        resolve_settings(values)
    assert message in str(caught.value)
