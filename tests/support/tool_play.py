"""Plays a built-in environment with a policy that says what a test tells it to."""

import json
import textwrap

from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import RolloutRequest, Task
from rubricdb.schemas.settings import RolloutSettings
from rubricdb.trainers.environments.loading import Environments
from rubricdb.trainers.rollouts.agent import Agent
from rubricdb.trainers.rollouts.chat import Chat
from rubricdb.trainers.rollouts.engine import BatchedEngine, Completion

from .servers import free_port
from .tiny_model import tiny_tokenizer

TOKENIZER = tiny_tokenizer()
TASK = Task(prompt="Go.")


def call(name, /, **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def load(folder, name, code="", max_turns=20, timeout_s=30, user=False, **options):
    """The environments of a config in this folder, beside which `code` is own.py."""
    (folder / "own.py").write_text(textwrap.dedent(code))
    env = {"name": name, "options": options, "max_turns": max_turns, "timeout_s": timeout_s}
    settings = {"env": env}
    if user:  # Whose model is never called.
        env["user"] = {"judge": "main"}
        settings["judges"] = {"main": {"base_url": f"http://127.0.0.1:{free_port()}/v1", "model": "m"}}
    return Environments(resolve_settings(settings), folder)


class _Replies:
    context_tokens = 100_000

    def __init__(self, replies, pause):
        self._replies = replies
        self._pause = pause

    def generate(self, prompts, *_):
        self._pause()
        turns = (TOKENIZER.decode(prompt.token_ids).count("<|im_start|>assistant") for prompt in prompts)
        replies = ([*TOKENIZER.encode(self._replies[turn - 1]), TOKENIZER.eos_token_id] for turn in turns)
        return [Completion(ids, [-1.0] * len(ids)) for ids in replies]


def play_group(environments, *replies, size, task=TASK, pause=lambda: None):
    settings = RolloutSettings(max_tokens=10_000, wait_s=0.01)
    requests = [RolloutRequest(f"r{n}", task, 1, "train", n, 7, "", settings) for n in range(size)]
    engine = BatchedEngine(_Replies(replies, pause))
    return Agent(engine, Chat(TOKENIZER), lambda request: environments.env_factory(request.task))(requests)


def play(environments, *replies, **options):
    return play_group(environments, *replies, size=1, **options)[0]


def results(episode):
    """What the environment said after the prompt."""
    assert episode.error is None, episode.error
    later = episode.messages[episode.prompt_messages :]
    return [message["content"] for message in later if message["role"] != "assistant"]


def names(episode):
    return [tool["function"]["name"] for tool in episode.tools]
