"""A small config that every recipe can train on, and a script for what a small model cannot write."""

import json

import torch

from rubricdb.trainers.rollouts.engine import Completion
from rubricdb.trainers.rollouts.transformers_engine import TransformersEngine

ENVIRONMENTS = '''
from rubricdb.trainers import Step

class Even:
    """Any model wins about half the time."""
    tools = ()

    def __init__(self, system="Be brief."):
        self.system = system

    def reset(self, task, seed):
        return [{"role": "system", "content": self.system}, {"role": "user", "content": task.prompt}]

    def step(self, message):
        if message.get("tool_calls"):
            return Step([{"role": "tool", "content": "Tea costs 3."}])
        return Step(reward=sum(message["content"].encode()) % 2, done=True)

class Shop(Even):
    tools = ({"type": "function", "function": {"name": "price", "parameters": {}}},)

class Coached(Even):
    """Asks again, and shows any guidance only then."""
    advice = ""
    has_asked = False

    def guide(self, messages, text):
        self.advice = text
        return messages

    def step(self, message):
        if self.has_asked:
            return super().step(message)
        self.has_asked = True
        return Step([{"role": "user", "content": f"Once more. {self.advice}".strip()}])

def agent(task, base_url, api_key):
    """Two turns, with a sub-agent between them."""
    import json, urllib.request

    def ask(*texts):
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        body = json.dumps({"messages": messages}).encode()
        request = urllib.request.Request(f"{base_url}/chat/completions", body, {"Authorization": f"Bearer {api_key}"})
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

    first = ask(task.prompt)
    return sum(ask(task.prompt, first, "Or " + ask("Help.")).encode()) % 2

def check(rollout, rubric):
    if rubric.criterion == "Says 3.":  # By place, so that a written task's rewards differ on any machine.
        return rollout.id[-1] in "02"
    is_proposed = "reads well" in rubric.criterion
    return NotImplemented if is_proposed else (sum(rollout.answer.encode()) // 2 + len(rubric.criterion)) % 3 > 0
'''
CONFIG = """
run = "x"
steps = 2
tasks = {{ train = "tasks.jsonl" }}
model = {{ name = "{model}", lora_rank = 4, lora_layers = 2 }}
env = "places:Even"
rollout = {{ batch = 2, group = 4, max_turn_tokens = 6 }}
train = {{ lr = 1e-2, warmup_steps = 0, precision = "fp32" }}
reflector = {{ judge = "main" }}
judges.checks.function = "places:check"
judges.main = {{ base_url = "{url}", model = "judge" }}
"""
VOCABULARY = '[[rubrics]]\ncriterion = "Is polite."\n\n[[rubrics]]\ncriterion = "Rambles on."\nweight = -1\n'
SKILLS = '[[skills]]\nskill_name = "count_up"\nkey_insight = "Count."\nmethod = ["Start.", "Go on."]\n'
OWN_AGENT = ("env.name=agent", "env.options.function=places:agent")
SKILL = {"skill_name": "be_sure", "key_insight": "Check.", "method": ["Answer.", "Check."]}
# With no script, the Generator writes nothing of use, and so learns from its lessons alone.
TWO_ROLES = ("recipe=arise-rl", "env=places:Shop", "lifecycle.generator_steps=1", "lifecycle.solver_steps=1")
TWO_ROLES += ("lifecycle.generator_batch=1", "lifecycle.max_tries=2", "gate.shape=open", "gate.warmup_steps=0")


def write_run(folder, model, url):
    tasks = (
        {"id": f"t{n}", "prompt": f"Name a {thing}.", "rubrics": ["Is right.", "Is concise."], "env": f"place-{n % 2}"}
        for n, thing in enumerate(["fruit", "town", "river", "bird"])
    )
    files = {"tasks.jsonl": "\n".join(map(json.dumps, tasks)), "places.py": ENVIRONMENTS, "skills.toml": SKILLS}
    files |= {"vocabulary.toml": VOCABULARY, "recipes.toml": CONFIG.format(model=model, url=url)}
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder / "recipes.toml"


def scripted_reply(prompt, seed):
    """The Generator's turns and the skill writer's. All else is the model's own."""
    if "Write down one general strategy" in prompt:
        return json.dumps(SKILL)
    if "Write one new task" not in prompt:
        return None
    if "Tea costs 3." not in prompt and seed % 2:
        return '<tool_call>{"name": "price", "arguments": {}}</tool_call>'
    return json.dumps({"query": f"Price of tea {seed % 1000}?", "rubrics": ["Says 3."]})


def script_the_writing(monkeypatch, tokenizer):
    """The scripted tokens get the log-probabilities that the model really gives them."""
    generate = TransformersEngine.generate

    def generate_or_recite(engine, prompts, end_ids, temperature, top_p):
        replies = [scripted_reply(tokenizer.decode(prompt.token_ids), prompt.seed) for prompt in prompts]
        if not any(replies):
            return generate(engine, prompts, end_ids, temperature, top_p)
        texts = [[*tokenizer.encode(reply, add_special_tokens=False), tokenizer.eos_token_id] for reply in replies]
        sequences = [[*prompt.token_ids, *text] for prompt, text in zip(prompts, texts, strict=True)]
        positions = [range(len(prompt.token_ids), len(whole)) for prompt, whole in zip(prompts, sequences, strict=True)]
        with torch.no_grad():
            logprobs = engine._forward.generated_logprobs(sequences, positions, temperature)
        return [Completion(text, own.tolist()) for text, own in zip(texts, logprobs, strict=True)]

    monkeypatch.setattr(TransformersEngine, "generate", generate_or_recite)
