"""Every loss against autograd's gradient of its formula; users' losses; and the schedules."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch

from rubricdb.ledger import Batch, Sample
from rubricdb.ledger.orchestrator.batch import Lesson
from rubricdb.ledger.rules import Loss, LossShare
from rubricdb.ledger.rules.parts import ALLOWED
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import BadInput, Rollout
from rubricdb.trainers.learning.torch_loss import share_by_autograd
from rubricdb.trainers.learning.update import learning_rate

from support import toy
from support.formulas import batch_loss
from support.processes import REPOSITORY

LOSSES = ["arise", "grpo", "dr-grpo", "gspo", "cispo"]
# Each row is a rollout's ratios to the weights before the step. They lie on both sides of every clip, cap and mask,
# and the last four rows' geometric means on both sides of GSPO's.
RATIOS = [
    [0.3, 0.6, 0.79, 0.81, 1.0, 1.19, 1.21, 2.9, 3.1, 4.9, 5.1],
    [2, 0.5 * 0.9996**2],
    [2, 0.5 * 0.9998**3, 1],
    [1.0003],
    [3, 1.0005**2 / 3],
]


def sample_of(sampled, advantage, lesson=None, version=0):
    tokens = {"token_ids": [1] * (len(sampled) + 1), "loss_mask": [0] + [1] * len(sampled), "logprobs": [0, *sampled]}
    return Sample(Rollout(id="r", task="t", policy_version=version, **tokens), advantage, lesson)


def drawn(*, mismatch, distils=False):
    """Samples, each with its log-probabilities: now, before the step, of the reference and of a teacher."""
    random = np.random.default_rng(0)
    for ratios in RATIOS:
        for advantage in (1.5, -0.7):
            lesson = Lesson(0.4, "", False) if distils else None
            sample = sample_of(random.uniform(-6, -4, len(ratios)), advantage, lesson)
            old = sample.sampled_logprobs + mismatch * np.log(np.resize([2.5, 0.4, 1.9, 1.1], len(ratios)))
            yield sample, old + np.log(ratios), old, *random.uniform(-6, -4, (2, len(ratios)))


def assert_equals_autograd(batch, cases, shares, **formula):
    rollouts = []
    for sample, *logprobs in cases:
        now, old, reference, teacher = map(torch.tensor, logprobs)
        advantage = sample.advantage - 0.4 * (old - teacher) if sample.lesson else sample.advantage
        rollouts.append((now.requires_grad_(), old, torch.tensor(sample.sampled_logprobs), reference, advantage))
    expected = batch_loss(batch.settings.loss.name, rollouts, kl=getattr(batch.settings.loss, "kl", 0), **formula)
    gradients = torch.autograd.grad(expected, [now for now, *_ in rollouts])
    assert sum(share.value for share in shares) == pytest.approx(expected.item(), rel=1e-9, abs=1e-12)
    assert np.concatenate([share.gradient for share in shares]) == pytest.approx(torch.cat(gradients).numpy(), rel=1e-9)


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "with KL and distillation"])
@pytest.mark.parametrize("mismatch", [0, 1], ids=["on policy", "corrected"])
@pytest.mark.parametrize("name", LOSSES)
def test_the_gradient_is_autograds_of_the_formula_on_any_share_of_the_batch(name, mismatch, extras):
    kl = {} if name == "arise" else {"loss.kl": 0.1 * extras}
    settings = resolve_settings({"loss": name, "rollout.max_tokens": 50}, kl)
    cases = list(drawn(mismatch=mismatch, distils=extras))
    batch = Batch(1, 0, [sample for sample, *_ in cases], settings)
    shares = [
        replace(batch, samples=[sample], whole=batch.size).loss(sample, now, reference, teacher, old=old)
        for sample, now, old, reference, teacher in cases
    ]
    assert_equals_autograd(batch, cases, shares, limit=50)


@pytest.mark.parametrize(
    ("given", "version", "corrected"),
    [({}, 0, False), ({}, 1, True), ({"train.updates": 2}, 0, True)],
)
def test_grpo_clips_its_ratio_to_the_sampler_only_on_policy(given, version, corrected):
    cases = [(sample, now, now, *others) for sample, now, _, *others in drawn(mismatch=0)]
    batch = Batch(1, version, [sample for sample, *_ in cases], resolve_settings({"loss": "grpo"}, given))
    shares = [batch.loss(sample, now, reference) for sample, now, _, reference, _ in cases]
    assert_equals_autograd(batch, cases, shares, corrected=corrected)


def test_gspo_never_clips_a_mere_mismatch_with_the_sampler_and_the_cap_is_a_setting():
    sample = sample_of([-2, -2], 1.0)
    batch = Batch(1, 0, [sample], resolve_settings({"loss": {"name": "gspo", "importance_cap": 1.5}}))
    now = -2 + np.log([1.01, 3])
    assert list(batch.loss(sample, now).gradient) == pytest.approx([-1.01 / 2, -1.5 / 2])
    assert batch.loss_rule.clipped_tokens(batch.loss_inputs(sample, now)) == 0
    with pytest.raises(BadInput, match="an old logprob for each"):
        batch.loss(sample, now, old=[-2])


@pytest.mark.parametrize(
    ("loss", "up", "down"),
    [
        ("arise", 2, 4),
        ("grpo", 5, 3),
        ({"name": "grpo", "cap": 3}, 5, 6),
        ("dr-grpo", 5, 3),
        ("gspo", 11, 0),
        ("cispo", 1, 1),
    ],
)
def test_the_clipped_tokens_are_counted(loss, up, down):
    now = np.log(RATIOS[0]) - 4
    for advantage, expected in ((1.0, up), (-1.0, down), (0.0, 0)):
        sample = sample_of([-4] * len(now), advantage)
        batch = Batch(1, 0, [sample], resolve_settings({"loss": loss}))
        assert batch.loss_rule.clipped_tokens(batch.loss_inputs(sample, now, now, old=[-4] * len(now))) == expected


@pytest.mark.parametrize("recipe", ["grpo", "arise"])
def test_dr_grpo_does_not_divide_its_advantages(ledger, recipe):
    def policy(requests):
        return [{"reward": 10 * Random(request.seed).random()} for request in requests]

    (batch,) = toy.train(toy.drive(ledger, {"loss": "dr-grpo"}, recipe=recipe, policy=policy), 1)
    group = batch.samples[:4]
    centred = np.array([one.rollout.reward for one in group]) - np.mean([one.rollout.reward for one in group])
    expected = centred if recipe == "grpo" else 0.7 * centred + 0.3 * np.array([0.5, -0.5] * 2)
    assert [one.advantage for one in group] == pytest.approx(list(expected))
    assert ledger.run().replay()["mismatches"] == []
    assert ("a distance from the mean" in str(ledger.run().why(group[0].rollout.id))) == (recipe == "arise")


def test_dr_grpo_is_refused_with_divided_advantages_such_as_a_recorded_runs():
    assert resolve_settings({"loss": "dr-grpo"}, {"loss": "gspo"}).advantage.divide_by_std
    assert resolve_settings({"loss": {"name": "dr-grpo", "max_tokens": 7}}).loss.max_tokens == 7
    with pytest.raises(BadInput, match="divide_by_std = false"):
        resolve_settings(resolve_settings().model_dump(), {"loss": "dr-grpo"})


@pytest.fixture
def batch_with(monkeypatch):
    def make(own, **options):
        monkeypatch.setitem(ALLOWED, "mine:loss", own)
        samples = [sample_of([-1, -2], 2.0), sample_of([-1] * 6, 0.0)]
        return Batch(2, 1, samples, resolve_settings({"loss": {"name": "mine:loss", **options}}))

    return make


def first_share(batch):
    return share_by_autograd(batch.loss_rule, batch.loss_inputs(batch.samples[0], [-3, -5], [-7, -7], old=[-4, -4]))


def test_a_subclass_with_the_released_hook_gets_the_samplers_logprobs(batch_with):
    class Released(Loss):
        def share(self, now, sampled, reference, advantage, batch):
            return LossShare(advantage, now - sampled)

    batch = batch_with(Released)
    value, gradient = batch.loss(batch.samples[0], [-3, -5], old=[-4, -4])
    assert (value, list(gradient), batch.has_gradient(batch.samples[1])) == (2, [-2, -3], False)


def test_a_function_is_called_by_name_and_averaged_over_tokens_or_rollouts(batch_with):
    def by_token(advantages, scale, logprobs, sampled_logprobs, old_logprobs, reference_logprobs):
        return scale * logprobs * advantages * (sampled_logprobs + 10 * old_logprobs + 100 * reference_logprobs)

    batch = batch_with(by_token, scale=-1)
    assert list(first_share(batch).gradient) == [2 * 741 / 8, 2 * 742 / 8] and batch.needs_reference
    batch = batch_with(lambda **given: (given["logprobs"] ** 2).sum())
    value, gradient = first_share(batch)
    assert (value, list(gradient)) == (34 / 2, [-3, -5])
    assert batch.has_gradient(batch.samples[1]) and not batch.needs_reference
    with pytest.raises(BadInput, match="only rubricdb train and retrain call"):
        batch.loss(batch.samples[0], [-3, -5])


def test_the_function_in_the_docs_works(batch_with):
    defined = {}
    exec((REPOSITORY / "docs/losses.md").read_text("utf-8").split("```python")[-1].split("```")[0], defined)
    log_ratio = np.array([-2, -3])
    expected = (-2 * np.exp(log_ratio) + 0.1 * log_ratio) / 8
    assert first_share(batch_with(defined["penalised"], beta=0.05)).gradient == pytest.approx(expected)


@pytest.mark.parametrize(
    ("own", "options", "message"),
    [
        (lambda logprobs, advantage: 0, {}, "needs 'advantage'.*Did you mean 'advantages'"),
        (lambda logprobs, /: 0, {}, "needs 'logprobs'. A loss is called by name"),
        (lambda advantages: 0, {}, "must take logprobs"),
        (lambda logprobs, beta=1: 0, {"betta": 2}, "loss.betta: .* no such setting. Did you mean 'beta'"),
        (lambda logprobs, advantages: 0, {"advantages": 2}, "loss.advantages: .* no such setting"),
        (dict, {}, "should be a function, or a subclass"),
        (lambda logprobs: 1.5, {}, r"should return a scalar tensor, or one of shape \(2,\).* not 1.5"),
        (lambda logprobs: logprobs[None], {}, r"not one of shape \(1, 2\)"),
        (lambda logprobs: logprobs.detach(), {}, "has no gradient"),
        (lambda logprobs: 1 / 0, {}, "mine:loss failed. ZeroDivisionError"),
    ],
)
def test_a_function_that_does_not_fit_is_named(batch_with, own, options, message):
    with pytest.raises(BadInput, match=message):
        first_share(batch_with(own, **options))


@pytest.mark.parametrize(
    ("schedule", "after"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.853553, 0.5, 0.146447])],
)
def test_the_schedule_follows_the_warm_up(schedule, after):
    settings = resolve_settings({"steps": 6, "train": {"lr": 1, "warmup_steps": 2, "schedule": schedule}})
    assert [learning_rate(settings, version) for version in range(6)] == pytest.approx([0.5, 1, *after], abs=1e-6)
