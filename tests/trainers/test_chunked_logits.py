"""Log-probabilities in chunks have the values and the gradient of whole logits, in memory that stays the same."""

import weakref

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode

from rubricdb.trainers.model.forward import Forward

CPU = torch.device("cpu")
VOCABULARY = 101
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.5, "eos_token_id": 0}


def model_of(family, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def with_lora(*modules):
    return get_peft_model(model_of("llama"), LoraConfig(target_modules=list(modules), init_lora_weights=False))


def with_a_banned_token():
    def ban(_model, _inputs, output):
        output.logits = output.logits.index_fill(-1, torch.tensor([100]), -1e4)

    model = model_of("llama")
    model.register_forward_hook(ban)
    return model


# How to make the model, and whether its head can be computed in chunks.
MODELS = {
    "tied": (lambda: model_of("llama", tie_word_embeddings=True), True),
    "a bias": (lambda: model_of("phi"), True),
    "soft-capped": (lambda: model_of("gemma2", head_dim=8, final_logit_softcapping=3.0), True),
    "scaled": (lambda: model_of("granite", logits_scaling=6.0), True),
    "lora": (lambda: with_lora("q_proj", "down_proj"), True),
    "lora on the head": (lambda: with_lora("lm_head"), False),
    "something else after the head": (with_a_banned_token, False),
}


@pytest.fixture(autouse=True)
def chunks_of_four_tokens(monkeypatch):
    monkeypatch.setattr("rubricdb.trainers.model.head._LOGITS_AT_ONCE", 4 * VOCABULARY)


def gradient(model, logprobs):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    loss = (logprobs * torch.linspace(-1, 2, len(logprobs))).sum()
    return torch.cat([one.flatten() for one in torch.autograd.grad(loss, weights)])


@pytest.mark.parametrize("case", MODELS)
def test_values_entropy_and_gradient_are_those_of_whole_logits(case, caplog):
    make, is_chunked = MODELS[case]
    model = make()
    sequences = [list(range(10, 30)), list(range(40, 49))]
    positions = [[3, 4, 5, *range(12, 20)], [7, 8]]
    logprobs, entropy = [], []
    for ids, own in zip(sequences, positions, strict=True):
        logits = model(torch.tensor([ids])).logits[0, [position - 1 for position in own]]
        distribution = torch.distributions.Categorical(logits=logits / 0.7)
        logprobs.append(distribution.log_prob(torch.tensor(ids)[own]))
        entropy.append(distribution.entropy())

    scored = Forward(model, CPU).scored(sequences, positions, 0.7)
    torch.testing.assert_close(scored, list(zip(logprobs, entropy, strict=True)), atol=1e-4, rtol=1e-4)
    assert not scored[0].entropy.requires_grad
    ours = gradient(model, torch.cat([one.logprobs for one in scored]))
    expected = gradient(model, torch.cat(logprobs))
    assert (ours - expected).norm() < 1e-4 * expected.norm()
    assert ("cannot be computed in chunks" not in caplog.text) == is_chunked


class LogitBytes(TorchDispatchMode):
    """Counts the most bytes that tensors with a column for each token of the vocabulary hold at one time."""

    def __init__(self):
        super().__init__()
        self.peak = 0
        self._live = weakref.WeakSet()

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        result = operation(*arguments, **named or {})
        if isinstance(result, torch.Tensor) and result.shape[-1:] == (VOCABULARY,) and result.shape[0] != 16:
            self._live.add(result.untyped_storage())  # All but the head's own weights, transposed.
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self._live))
        return result


def test_the_logits_peak_does_not_grow_with_the_tokens():
    forward = Forward(model_of("llama"), CPU)

    def peak(tokens):
        with LogitBytes() as counted:
            (scored,) = forward.scored([list(range(tokens + 1))], [range(1, tokens + 1)], 1.0)
            scored.logprobs.sum().backward()
        return counted.peak

    one_chunk = 4 * VOCABULARY * 4
    assert one_chunk < peak(12) == peak(96) <= 6 * one_chunk
