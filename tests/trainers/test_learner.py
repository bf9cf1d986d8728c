"""Real DeepSpeed steps on a tiny random model, against the plainest torch that could do the same."""

from copy import deepcopy

import pytest
import torch
import transformers

from rubricdb.ledger import Batch, Sample
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import BadInput, Rollout
from rubricdb.trainers.learning.learner import Learner
from rubricdb.trainers.learning.packing import pack
from rubricdb.trainers.learning.process_group import pick_device
from rubricdb.trainers.model import loading as models
from rubricdb.trainers.model.forward import Forward
from rubricdb.trainers.rollouts.engine import Prompt
from rubricdb.trainers.rollouts.transformers_engine import TransformersEngine

from support.formulas import batch_loss
from support.sequences import joined

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

CPU = torch.device("cpu")
SHARED = list(range(10, 40))
PROMPTS = [[*SHARED, 50, 51, 52], [*SHARED, 50, 51, 52], [*SHARED, 60], [*SHARED, 70, 71, 72, 73, 74]]


def settings_for(model, **values):
    base = {"model.name": str(model), "train": {"lr": 0.01, "warmup_steps": 0, "micro_batch": 2, "precision": "fp32"}}
    return resolve_settings(base, {name.replace("__", "."): value for name, value in values.items()})


def plain_logprobs(model, ids, positions, temperature=1.0):
    logprobs = (model(torch.tensor([ids], device=model.device)).logits[0] / temperature).log_softmax(-1)
    return torch.stack([logprobs[position - 1, ids[position]] for position in positions]).cpu()


def rolled_out(model, settings, advantages, seeds=(0, 0, 1, 2, 3, 4, 5, 6), openings=PROMPTS):
    prompts = [Prompt(openings[n % len(openings)], 3 + n // 2, seed) for n, seed in enumerate(seeds)]
    completions = TransformersEngine(model, model.device).generate(prompts, [0], settings.rollout.temperature, 1.0)
    samples = []
    for n, (prompt, (ids, logprobs)) in enumerate(zip(prompts, completions, strict=True)):
        given = len(prompt.token_ids)
        tokens = {"token_ids": [*prompt.token_ids, *ids], "loss_mask": [False] * given + [True] * len(ids)}
        samples.append(Sample(Rollout(id=n, task="t", logprobs=[0] * given + logprobs, **tokens), advantages[n]))
    return Batch(1, 0, samples, settings)


def plain_loss(model, initial, batch):
    terms = []
    for sample in batch:
        rollout, advantage = sample.rollout, sample.advantage
        now = plain_logprobs(model, rollout.token_ids, sample.positions)
        ratio = (now - torch.tensor(rollout.logprobs)[sample.positions]).exp()
        if batch.settings.recipe == "arise":
            terms.append(((ratio > 0.5) & (ratio < 5)) * (-ratio * advantage).clamp(max=3 * abs(advantage)))
        else:
            drift = (plain_logprobs(initial, rollout.token_ids, sample.positions).detach() - now).exp()
            clipped = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            terms.append((clipped + 0.04 * (drift - drift.log() - 1)).mean()[None])
    return torch.cat(terms).mean()


@pytest.mark.parametrize(
    ("zero", "lora_rank", "recipe"),
    [(0, 0, "arise"), (1, 4, "grpo"), (2, 4, "arise"), (2, 0, "grpo"), (3, 4, "grpo"), (3, 0, "arise")],
)
def test_updates_equal_those_of_a_plain_torch_loop(tiny_model, zero, lora_rank, recipe):
    train = {"train.zero": zero, "train.lr": 0.002, "train.micro_batch": 6 if lora_rank else 2}
    settings = settings_for(tiny_model, model__lora_rank=lora_rank, recipe=recipe, **train)
    plain, _ = models.load_model(settings.model, tiny_model, torch.float32, settings.seed)
    initial, learner = deepcopy(plain), Learner(settings, tiny_model)
    optimizer = torch.optim.AdamW(
        [weight for weight in plain.parameters() if weight.requires_grad], 0.002, weight_decay=0
    )
    stale = rolled_out(plain, settings, [1.5, -0.2, 0, -1, 0.7, 0, 2, -2])
    two_groups = rolled_out(plain, settings, [1, -1, -2, 0.5] * 2, openings=[range(10, 50), range(30, 75)])
    for batch in (stale, stale, rolled_out(plain, settings, [0] * 8), two_groups, stale):
        expected = plain_loss(plain, initial, batch)
        optimizer.zero_grad()
        expected.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step()
        assert learner.update(batch).loss == pytest.approx(expected.item(), abs=1e-4)
    ours = torch.cat([weight.flatten().to("cpu", copy=True) for _, weight in learner.trained_weights()])
    theirs, before = (
        torch.cat([weight.detach().flatten() for _, weight in sorted(one.named_parameters()) if weight.requires_grad])
        for one in (plain, initial)
    )
    assert (ours - theirs).norm() < 0.01 * (theirs - before).norm()


@pytest.mark.parametrize(("loss", "zero"), [("gspo", 3), ("cispo", 2)])
def test_a_rollout_of_several_sequences_has_one_loss_and_each_sequence_is_read_on_its_own(tiny_model, loss, zero):
    settings = settings_for(tiny_model, loss=loss, loss__kl=0.1, train={"updates": 2, "zero": zero, "lr": 0.005})
    sampler, plain = (models.load_model(settings.model, tiny_model, torch.float32, 0)[0] for _ in range(2))
    sampler.lm_head.weight.data *= 0.5
    sequences = rolled_out(sampler, settings, [0] * 8).samples
    groups, advantages = [sequences[:5], sequences[5:6], sequences[6:]], [1.0, 0.5, -1.5]

    def logprobs():
        return [torch.cat([plain_logprobs(plain, one.token_ids, one.positions) for one in own]) for own in groups]

    sampled = [torch.cat([torch.tensor(one.sampled_logprobs) for one in own]) for own in groups]
    old = [own.detach() for own in logprobs()]
    before = torch.cat([weight.detach().flatten() for _, weight in sorted(plain.named_parameters())])
    optimizer, losses = torch.optim.AdamW(plain.parameters(), 0.005, weight_decay=0), []
    for _ in range(2):
        losses.append(batch_loss(loss, zip(logprobs(), old, sampled, old, advantages, strict=True), kl=0.1, limit=9))
        optimizer.zero_grad()
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step()

    samples = [Sample(joined([one.rollout for one in own]), a) for own, a in zip(groups, advantages, strict=True)]
    learner = Learner(settings, tiny_model)
    value, metrics = learner.update(Batch(1, 0, samples, settings))
    ours = torch.cat([weight.flatten().to("cpu", copy=True) for _, weight in learner.trained_weights()])
    theirs = torch.cat([weight.detach().flatten() for _, weight in sorted(plain.named_parameters())])
    assert (ours - theirs).norm() < 0.01 * (theirs - before).norm()
    assert (value, metrics["micro_batches"]) == (pytest.approx(sum(losses).item() / 2, rel=1e-3), 1 + 4)


@pytest.mark.parametrize(("loss", "zero"), [("gspo", 2), ("cispo", 3), ("dr-grpo", 1)])
def test_several_updates_on_a_stale_batch_equal_autograds_through_the_weights(tiny_model, monkeypatch, loss, zero):
    train = {"updates": 3, "zero": zero, "lr": 0.005}
    settings = settings_for(tiny_model, loss=loss, loss__kl=0.1, rollout__max_tokens=9, train=train)
    sampler, plain = (models.load_model(settings.model, tiny_model, torch.float32, 0)[0] for _ in range(2))
    sampler.lm_head.weight.data *= 0.5
    batch = rolled_out(sampler, settings, [1.5, -0.2, 0.0, -1.0, 0.7, 0.0, 2.0, -2.0])
    sampled = [torch.tensor(one.sampled_logprobs) for one in batch]
    with torch.no_grad():
        old = [plain_logprobs(plain, one.token_ids, one.positions) for one in batch]
        logits = [plain(torch.tensor([one.token_ids])).logits[0, [at - 1 for at in one.positions]] for one in batch]
    before = torch.cat([weight.detach().flatten() for _, weight in sorted(plain.named_parameters())])
    optimizer = torch.optim.AdamW(plain.parameters(), 0.005, weight_decay=0)
    losses, norms = [], []
    for _ in range(3):
        now = [plain_logprobs(plain, one.token_ids, one.positions) for one in batch]
        rollouts = zip(now, old, sampled, old, [one.advantage for one in batch], strict=True)
        losses.append(batch_loss(loss, rollouts, kl=0.1, limit=9))
        optimizer.zero_grad()
        losses[-1].backward()
        norms.append(torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0).item())
        optimizer.step()

    learner, references = Learner(settings, tiny_model), []
    reference = learner._reference
    monkeypatch.setattr(learner, "_reference", lambda *inputs: references.append(1) or reference(*inputs))
    value, metrics = learner.update(batch)
    ours = torch.cat([weight.flatten().to("cpu", copy=True) for _, weight in learner.trained_weights()])
    theirs = torch.cat([weight.detach().flatten() for _, weight in sorted(plain.named_parameters())])
    assert (ours - theirs).norm() < 0.01 * (theirs - before).norm()
    assert (value, metrics["grad_norm"]) == pytest.approx((sum(losses).item() / 3, sum(norms) / 3), rel=1e-3)
    assert len(references) == metrics["micro_batches"] and 0 < metrics["clipped_share"] <= 2 / 3
    ratio = (torch.cat(old) - torch.cat(sampled)).exp()
    entropy = torch.distributions.Categorical(logits=torch.cat(logits)).entropy()
    expected = [entropy.mean().item(), (ratio - ratio.log() - 1).mean().item(), 0]
    assert [metrics[name] for name in ("entropy", "kl/sampler", "kl/reference")] == pytest.approx(expected, abs=1e-4)


def test_micro_batches_keep_to_the_token_budget_and_every_rank_gets_as_many(tiny_model):
    settings = settings_for(tiny_model, train__micro_batch=3, train__micro_batch_tokens=40)
    rollouts = [
        Rollout(id=f"{length}-{n}", task="t", token_ids=[n] * length, loss_mask=[0] + [1] * (length - 1))
        for n, length in enumerate([50, 20, 5, 5, 20, 5, 5, 21])
    ]
    batch = Batch(1, 0, [Sample(rollout, 1.0) for rollout in rollouts], settings)

    def lengths(ranks):
        shares = pack(batch, settings.train, ranks)
        return [[[int(equal[0].partition("-")[0]) for equal in micro] for micro in share] for share in shares]

    assert lengths(1) == [[[5, 5, 5], [5, 20], [20], [21], [50]]]
    assert lengths(3) == [[[5, 5], [21]], [[5, 20], [50]], [[5, 20], []]]


@pytest.mark.parametrize(
    ("zero", "lora_rank", "offload"), [(1, 4, "optimizer"), (2, 0, "optimizer"), (3, 4, "all"), (3, 0, "optimizer")]
)
def test_saving_memory_keeps_less_and_leaves_the_update_as_it_was(tiny_model, monkeypatch, zero, lora_rank, offload):
    def update(**saving):
        settings = settings_for(tiny_model, train__zero=zero, model__lora_rank=lora_rank, **saving)
        learner, kept = Learner(settings, tiny_model), []
        batch = rolled_out(learner.model, settings, [1, -2] * 4)
        before = torch.cat([weight.flatten().to("cpu", copy=True) for _, weight in learner.trained_weights()])
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved.numel()) or saved, lambda x: x):
            learner.update(batch)
        return torch.cat(
            [weight.flatten().to("cpu", copy=True) for _, weight in learner.trained_weights()]
        ) - before, sum(kept)

    plain, plain_size = update(train__gradient_checkpointing=False)
    monkeypatch.setattr("rubricdb.trainers.model.head._LOGITS_AT_ONCE", 1000)
    thrifty, thrifty_size = update(
        train__gradient_checkpointing=True, train__micro_batch_tokens=80, train__offload=offload
    )
    assert (plain - thrifty).norm() < 0.01 * plain.norm() and thrifty_size < plain_size / 2


@pytest.mark.parametrize(("zero", "lora_rank"), [(0, 4), (1, 0), (2, 4), (3, 4), (3, 0)])
def test_a_checkpoint_holds_the_weights_and_the_optimizer(tiny_model, tmp_path, zero, lora_rank):
    settings = settings_for(tiny_model, train__zero=zero, model__lora_rank=lora_rank)
    first = Learner(settings, tiny_model)
    batch = rolled_out(first.model, settings, [1, -1] * 4)
    hashes = [first.weights_sha256()]
    for step in (1, 2):
        first.update(batch)
        hashes.append(first.weights_sha256())
        first.save(tmp_path / str(step))
    second = Learner(settings, tiny_model)
    second.load(tmp_path / "1")
    assert second.weights_sha256() == hashes[1]
    second.update(batch)
    assert second.weights_sha256() == hashes[2] and len(set(hashes)) == 3
    exported = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "2")
    with torch.no_grad():
        expected = plain_logprobs(second.model, SHARED, [5, 9])
        assert torch.allclose(plain_logprobs(exported, SHARED, [5, 9]), expected, atol=1e-4)


def test_at_temperature_0_7_with_unchanged_weights_the_ratio_is_1(tiny_model):
    settings = settings_for(tiny_model, rollout__temperature=0.7)
    learner = Learner(settings, tiny_model)
    batch = rolled_out(learner.model, settings, [1] * 8)
    rollout, positions = batch.samples[-1].rollout, batch.samples[-1].positions
    recorded = torch.tensor(rollout.logprobs)[positions]
    assert torch.allclose(recorded, plain_logprobs(learner.model, rollout.token_ids, positions, 0.7), atol=1e-4)
    assert not torch.allclose(recorded, plain_logprobs(learner.model, rollout.token_ids, positions), atol=1e-2)
    loss, metrics = learner.update(batch)
    assert (loss, metrics["max_logprob_gap"]) == pytest.approx((-1, 0), abs=1e-4)


def test_tool_tokens_are_attended_to_but_not_learnt_and_the_end_token_trains_though_it_is_the_padding(tiny_model):
    model, tokenizer = models.load_model(settings_for(tiny_model).model, tiny_model, torch.float32, 0)
    ids = [5, 11, 12, 0, 21, 22, 23, 24, 25, 31, tokenizer.pad_token_id]
    sample = Sample(Rollout(id="r", task="t", token_ids=ids, loss_mask=[0] + [1] * 3 + [0] * 5 + [1] * 2), 1.0)
    masks = []
    model.register_forward_pre_hook(lambda _, __, given: masks.append(given.get("attention_mask")), with_kwargs=True)
    ours, _ = Forward(model, CPU).generated_logprobs([ids, [*ids, 7, 7]], [sample.positions, [12]], 1.0)
    assert (len(ours), masks[-1][0, 1:].sum()) == (5, 10)
    assert torch.allclose(ours, plain_logprobs(model, ids, [1, 2, 3, 9, 10]), atol=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        transformers.GPT2Config(vocab_size=99, n_embd=16, n_layer=2, n_head=2, initializer_range=0.3),
        transformers.MistralConfig(
            vocab_size=99,
            hidden_size=16,
            intermediate_size=16,
            num_hidden_layers=2,
            num_attention_heads=2,
            num_key_value_heads=2,
            sliding_window=8,
            initializer_range=0.3,
        ),
        transformers.GPTNeoConfig(
            vocab_size=99,
            hidden_size=16,
            num_layers=2,
            num_heads=2,
            attention_types=[[["global", "local"], 1]],
            window_size=8,
            initializer_range=0.3,
        ),
    ],
    ids=["absolute positions", "sliding window", "local attention"],
)
def test_other_architectures_sample_and_score_as_a_plain_forward_pass_does(config, tiny_model):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    batch = rolled_out(model, settings_for(tiny_model), [1] * 8)
    sequences, positions = [s.rollout.token_ids for s in batch], [s.positions for s in batch]
    for sample, scored in zip(batch, Forward(model, CPU).generated_logprobs(sequences, positions, 1.0), strict=True):
        expected = plain_logprobs(model, sample.rollout.token_ids, sample.positions)
        assert torch.allclose(scored, expected, atol=1e-4)
        assert torch.allclose(torch.tensor(sample.rollout.logprobs)[sample.positions], expected, atol=1e-4)
    two_groups = [[*range(first, 60), n, n + 1] for first in (10, 20) for n in range(4)]
    replies = [[len(ids) - 2, len(ids) - 1] for ids in two_groups]
    scores = Forward(model, CPU).generated_logprobs(two_groups, replies, 1.0)
    for ids, reply, scored in zip(two_groups, replies, scores, strict=True):
        assert torch.allclose(scored, plain_logprobs(model, ids, reply), atol=1e-4)


@pytest.mark.parametrize("top_p", [1.0, 0.3])
def test_tokens_are_sampled_from_the_models_distribution(tiny_model, top_p):
    model, _ = models.load_model(settings_for(tiny_model).model, tiny_model, torch.float32, 0)
    completions = TransformersEngine(model, CPU).generate([Prompt(SHARED, 1, n) for n in range(4000)], [0], 0.5, top_p)
    expected, order = (model(torch.tensor([SHARED])).logits[0, -1].detach() / 0.5).softmax(-1).sort(descending=True)
    expected *= expected.cumsum(0) - expected < top_p
    found = torch.bincount(torch.tensor([one.token_ids[0] for one in completions]), minlength=len(order))[order] / 4000
    assert (found - expected / expected.sum()).abs().max() < 0.03
    assert found[expected == 0].sum() == 0


def test_the_learning_rate_warms_up_by_update(tiny_model):
    settings = settings_for(tiny_model, train__warmup_steps=4)
    learner = Learner(settings, tiny_model)
    before = learner.model.lm_head.weight.detach().clone()
    learner.update(rolled_out(learner.model, settings, [1, -1] * 4))
    assert (learner.model.lm_head.weight - before).abs().max().item() == pytest.approx(0.01 / 4, rel=1e-3)


@pytest.mark.parametrize(
    ("precision", "device", "native", "expected"),
    [
        ("auto", "cuda", True, torch.bfloat16),
        ("auto", "cuda", False, torch.float32),
        ("auto", "cpu", True, torch.float32),
        ("bf16", "cpu", True, torch.bfloat16),
        ("fp32", "cuda", True, torch.float32),
    ],
)
def test_bf16_is_used_only_where_the_device_has_it(monkeypatch, precision, device, native, expected):
    monkeypatch.setattr(models, "has_native_bf16", lambda device: native)
    assert models.pick_dtype(precision, torch.device(device)) == expected
    monkeypatch.setattr(models, "has_native_bf16", lambda device: False)
    with pytest.raises(BadInput, match="no native bf16"):
        models.pick_dtype("bf16", torch.device(device))


@pytest.mark.skipif(not models.has_native_bf16(pick_device()), reason="this device has no native bf16")
@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_bf16_update_raises_what_has_an_advantage(tiny_model, tmp_path, lora_rank):
    settings = settings_for(tiny_model, train__precision="bf16", model__lora_rank=lora_rank, train__lr=0.003)
    learner = Learner(settings, tiny_model)
    batch = rolled_out(learner.model, settings, [1] * 8)
    assert learner.update(batch).loss > learner.update(batch).loss
    learner.save(tmp_path)
    resumed = Learner(settings, tiny_model)
    resumed.load(tmp_path)
    assert resumed.weights_sha256() == learner.weights_sha256()


@pytest.mark.skipif(not models.has_native_bf16(pick_device()), reason="this device has no native bf16")
@pytest.mark.parametrize("zero", [0, 3])
def test_in_bf16_the_first_update_is_as_large_as_the_rate(tiny_model, zero):
    settings = settings_for(tiny_model, train__precision="bf16", model__lora_rank=4, train__zero=zero)
    learner = Learner(settings, tiny_model)
    learner.update(rolled_out(learner.model, settings, [1, -1] * 4))
    largest = max(weight.abs().max().item() for name, weight in learner.trained_weights() if "lora_B" in name)
    assert largest == pytest.approx(0.01, rel=0.01)


def test_an_update_that_deepspeed_skips_says_so(tiny_model):
    settings = settings_for(tiny_model, train__zero=3)
    learner = Learner(settings, tiny_model)
    batch = rolled_out(learner.model, settings, [1, -1] * 4)
    sound = learner.update(batch).metrics
    learner.model.lm_head.weight.register_hook(lambda gradient: gradient * torch.nan)
    assert (sound["skipped"], sound["grad_norm"] > 0, learner.update(batch).metrics["skipped"]) == (False, True, True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_is_used_where_there_is_one(tiny_model):
    assert all(weight.is_cuda for weight in Learner(settings_for(tiny_model), tiny_model).model.parameters())


def test_the_attention_that_is_asked_for_is_used_or_refused(tiny_model):
    def load(attention, dtype=torch.float32):
        return models.load_model(settings_for(tiny_model, model__attention=attention).model, tiny_model, dtype, 0)[0]

    assert [load(name).config._attn_implementation for name in ("eager", "sdpa")] == ["eager", "sdpa"]
    with pytest.raises(BadInput, match=r"model\.attention: 'flash_attention_2' needs bf16"):
        load("flash_attention_2")
    if not torch.cuda.is_available():
        with pytest.raises(BadInput, match=r"model\.attention: 'flash_attention_3' cannot be used here"):
            load("flash_attention_3", torch.bfloat16)


@pytest.mark.parametrize(("zero", "offload"), [(0, "optimizer"), (2, "all")])
def test_only_what_is_sharded_can_be_offloaded(tiny_model, zero, offload):
    with pytest.raises(BadInput, match=r"train\.offload.* needs .*train\.zero"):
        settings_for(tiny_model, train__zero=zero, train__offload=offload)


@pytest.mark.parametrize("zero", [2, 3])
def test_recomputing_suits_a_model_whose_layers_take_the_cache_by_position(tiny_model, tmp_path, zero):
    config = transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, vocab_size=260, bos_token_id=1, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_model).save_pretrained(tmp_path)
    settings = settings_for(tmp_path, train__zero=zero, train__gradient_checkpointing=True, train__micro_batch=8)
    batch = rolled_out(model, settings, [1.0, -1.0] * 4)
    plain_loss(model, model, batch).backward()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()]).item()
    assert Learner(settings, tmp_path).update(batch).metrics["grad_norm"] == pytest.approx(norm, rel=1e-3)
