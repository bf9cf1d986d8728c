"""A random model of two layers, for testing mechanics. It says nothing about learning."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tiny_tokenizer():
    """Bytes, with `ca` and `cat` as tokens too. Its end token is also its padding, and has the id 0."""
    pieces = ["<|im_end|>", "<|im_start|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "ca", "cat"]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, [("c", "a"), ("ca", "t")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(pieces[:2])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|im_end|>", chat_template=TEMPLATE
    )


def save_tiny_model(folder, **other_sizes):
    tokenizer = tiny_tokenizer()
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes["vocab_size"] = len(tokenizer)
    config = LlamaConfig(eos_token_id=0, bos_token_id=1, initializer_range=0.2, **sizes | other_sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


ENVIRONMENT = '''
import os, signal
from rubricdb.trainers import Step

class Parity:
    """Two turns. A random model wins about half the time."""
    tools = ()
    resets = 0

    async def reset(self, task, seed):
        Parity.resets += 1
        is_doomed = os.environ.get("KILL_RANK") in (None, os.environ.get("RANK"))
        if Parity.resets == int(os.environ.get("KILL_AT_RESET", 0)) and is_doomed:
            os.kill(os.getpid(), getattr(signal, os.environ.get("KILL_WITH", "SIGKILL")))
        print("An environment may print.")
        self.turns = 0
        return [{"role": "system", "content": "Say something even."}, {"role": "user", "content": task.prompt}]

    async def step(self, message):
        self.turns += 1
        if self.turns == 1:
            return Step([{"role": "user", "content": "Again."}])
        return Step(reward=sum(message["content"].encode()) % 2, done=True)

    async def close(self):
        pass

def check(rollout):
    return sum(rollout.answer.encode()) % 5 == 0
'''


def write_config(folder, model):
    """A whole ARISE run on the tiny model, with a user's own environment and judge."""
    (folder / "parity.py").write_text(ENVIRONMENT)
    for name, numbers in (("train", range(12)), ("dev", range(12, 14))):
        rows = (json.dumps({"id": f"t{n}", "prompt": f"Task {n}", "types": [f"type-{n % 2}"]}) for n in numbers)
        (folder / f"{name}.jsonl").write_text("\n".join(rows))
    (folder / "pairs.toml").write_text('[[rubrics]]\nid = "fives"\ncriterion = "Sums to five."\nskill = "Mind fives."')
    (folder / "config.toml").write_text(f"""
        run = "tiny"
        steps = 4
        tasks = {{ train = "train.jsonl", eval = "dev.jsonl" }}
        model = {{ name = "{model}", lora_rank = 4 }}
        env = "parity:Parity"
        rollout = {{ batch = 2, group = 4, max_turn_tokens = 4 }}
        train = {{ lr = 1e-2, warmup_steps = 3, micro_batch = 3, checkpoint_every = 5, keep_checkpoints = 1 }}
        eval = {{ samples = 2 }}
        lifecycle = {{ every = 2, activate_at = 0.6 }}
        reflector = {{ catalogue = "pairs.toml" }}
        judges.checks.function = "parity:check"
    """)
    return folder / "config.toml"
