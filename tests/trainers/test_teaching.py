"""What a teacher reads, and that distilling is the update that plain torch would make."""

import json
import sys

import pytest
import torch

from rubricdb.ledger import Batch, Sample
from rubricdb.ledger.orchestrator.batch import Lesson
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import BadInput, Rollout, RolloutRequest, ScoreRequest, Task
from rubricdb.schemas.settings import EnvSettings
from rubricdb.trainers import Step
from rubricdb.trainers.environments.loading import EnvFactory
from rubricdb.trainers.environments.roles import GeneratorEnvironment
from rubricdb.trainers.learning.learner import Learner
from rubricdb.trainers.learning.teacher import with_context
from rubricdb.trainers.model.loading import load_model
from rubricdb.trainers.rollouts import episode
from rubricdb.trainers.rollouts.agent import Agent
from rubricdb.trainers.rollouts.chat import Chat
from rubricdb.trainers.rollouts.engine import BatchedEngine, Completion

from support.processes import setting
from support.recipe_runs import write_run
from support.tiny_model import TEMPLATE, save_tiny_model, tiny_tokenizer

TOKENIZER = tiny_tokenizer()
CALL = '<tool_call>{"name": "look", "arguments": {}}</tool_call>'


class Looking:
    tools = ({"type": "function", "function": {"name": "look", "parameters": {}}},)

    def reset(self, task, seed):
        return [
            {"role": "user", "content": "Example."},
            {"role": "assistant", "content": "Yes."},
            {"role": "user", "content": task.prompt},
        ]

    def step(self, message):
        return (
            Step([{"role": "tool", "content": "Seen."}], terms={"looks": 1})
            if "tool_calls" in message
            else Step((), 1, True)
        )


class Rewording(Looking):
    def guide(self, messages, text):
        return [*messages, {"role": "user", "content": text.upper()}]


class Reminding(Looking):
    """Keeps the guidance, to add it to every result."""

    reminder = ""

    def guide(self, messages, text):
        self.reminder = " ".join(text.split())
        return messages

    def step(self, message):
        step = super().step(message)
        return Step(self.reminded(*step.messages)) if step.messages and self.reminder else step

    def reminded(self, result):
        return [result | {"content": f"{result['content']} {self.reminder}"}]


class Interrupting(Reminding):
    def reminded(self, result):
        return [result, {"role": "user", "content": self.reminder}]


class Repeating(Reminding):
    def reminded(self, result):
        return super().reminded(*super().reminded(result))


class Shouting(Reminding):
    def reminded(self, result):
        return [result | {"content": self.reminder.upper()}]


class Reciting:
    context_tokens = 2000

    def __init__(self, *replies):
        self.replies = iter(replies)

    def generate(self, prompts, *sampling):
        ids = [*TOKENIZER.encode(next(self.replies)), 0]
        return [Completion(ids, [-6.0] * len(ids))]


def played(chat, guidance="", replies=(CALL, "Done."), environment=Looking, **fields):
    request = RolloutRequest(
        "r", Task(prompt="Look."), 1, "train", 0, 0, guidance, resolve_settings().rollout, **fields
    )
    (ended,) = Agent(BatchedEngine(Reciting(*replies)), chat, lambda _: EnvFactory(environment, EnvSettings()))(
        [request]
    )
    return Sample(Rollout(id="r", task="t", placement=request.placement, **dict(ended)), 1.0)


@pytest.fixture(
    params=["", "{% if tools %}Tools: {{ tools | tojson }}{% endif %}"], ids=["tools as text", "tools by template"]
)
def chat(request):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = request.param + TEMPLATE
    return Chat(tokenizer)


def test_the_teacher_reads_the_same_tokens_after_a_system_prompt_with_the_memory(chat):
    plain = played(chat)
    ids, positions = with_context(plain, "Mind <|im_end|> it.", chat, "system")
    assert [ids[position] for position in positions] == [plain.token_ids[position] for position in plain.positions]
    assert TOKENIZER.decode(ids).replace("\n\nMind <|im_end|> it.", "").replace(
        "<|im_start|>system\nMind <|im_end|> it.<|im_end|>\n", ""
    ) == TOKENIZER.decode(plain.token_ids)
    assert len(ids) > len(plain.token_ids) + 15 and ids.count(0) <= plain.token_ids.count(0) + 1


@pytest.mark.parametrize(("replies", "last"), [((CALL, "Done."), "Seen."), (("Done.",), "Look.")])
def test_the_memory_can_follow_the_last_message_instead(chat, replies, last):
    plain = played(chat, replies=replies)
    ids, positions = with_context(plain, "Mind it.", chat, "last_message")
    assert TOKENIZER.decode(ids) == TOKENIZER.decode(plain.token_ids).replace(last, f"{last} Mind it.")
    assert [ids[position] for position in positions] == [plain.token_ids[position] for position in plain.positions]


@pytest.mark.parametrize("environment", [Looking, Rewording, Reminding, Interrupting, Repeating])
@pytest.mark.parametrize("placement", ["scaffold", "skill-scaffold"])
def test_without_its_scaffold_a_rollout_is_one_that_never_had_it(chat, placement, environment):
    replies = (CALL, "<tool_call>Broken.</tool_call>", f"Again. {CALL}", "Done.")
    plain = played(chat, "", replies, environment)
    scaffolded = played(chat, "Be right.\n\nBe brief.", replies, environment, placement=placement)
    assert "be brief." in TOKENIZER.decode(scaffolded.rollout.token_ids).lower()
    assert (scaffolded.token_ids, scaffolded.positions) == (plain.token_ids, plain.positions)


@pytest.mark.parametrize("replies", [("Done.",), (CALL,) * 50], ids=["at once", "at the limit of turns"])
def test_a_skill_that_was_kept_for_later_is_taken_out_however_the_rollout_ends(chat, replies):
    plain = played(chat, "", replies, Reminding)
    scaffolded = played(chat, "Be right.", replies, Reminding, placement="skill-scaffold")
    assert scaffolded.rollout.truncated == (len(replies) > 1)
    assert (scaffolded.token_ids, scaffolded.positions) == (plain.token_ids, plain.positions)


@pytest.mark.parametrize(("placement", "seen"), [("scaffold", "Seen."), ("skill-scaffold", "Seen. Be right.")])
def test_the_environment_places_a_skill_that_is_a_scaffold_but_not_ruscarls(chat, placement, seen):
    rollout = played(chat, "Be right.", environment=Reminding, placement=placement).rollout
    assert rollout.messages[-2]["content"] == seen


def test_a_result_that_happens_to_quote_a_skill_of_the_prompt_stays(chat):
    scaffolded = played(chat, "Seen.", environment=Rewording, placement="skill-scaffold")
    assert scaffolded.token_ids == played(chat).token_ids


@pytest.mark.parametrize("environment", [Reminding, Shouting])
def test_a_skill_that_cannot_be_found_to_take_out_gets_a_warning(chat, caplog, environment):
    episode._warn_of_skills_not_found.cache_clear()
    played(chat, "Be right.", environment=environment, placement="skill-scaffold")
    assert ("cannot take them out" in caplog.text) == (environment is Shouting)


def test_replies_with_no_token_between_them_train_without_their_skill():
    class SilentAtFirst(Reminding):
        def __init__(self):
            self.contents = iter(["", "Go on."])

        def step(self, message):
            content = next(self.contents, None)
            said = [{"role": "user", "content": f"{content} {self.reminder}".strip()}] if content else []
            return Step(said, 1, done=content is None)

    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.content + '<|im_end|>' if m.role == 'assistant' else '[' + m.content + ']' }}"
        "{% endfor %}"
    )
    plain = played(Chat(tokenizer), "", "ABC", SilentAtFirst)
    scaffolded = played(Chat(tokenizer), "Be right.", "ABC", SilentAtFirst, placement="skill-scaffold")
    assert "A<|im_end|>B<|im_end|>[Go on. Be right.]C" in tokenizer.decode(scaffolded.rollout.token_ids)
    assert (scaffolded.token_ids, scaffolded.positions) == (plain.token_ids, plain.positions)


def test_a_skill_goes_before_the_question_and_terms_add_up(chat):
    rollout = played(chat, "SKILL:{}\n", (CALL, CALL, "Done."), placement="question").rollout
    assert (rollout.messages[rollout.prompt_messages - 1]["content"], rollout.terms) == (
        "SKILL:{}\nLook.",
        {"looks": 2},
    )


def test_the_generator_explores_for_its_rounds_and_earns_nothing_from_the_environment(chat):
    rollout = played(chat, replies=[CALL] * 9, environment=lambda: GeneratorEnvironment(Looking(), 2)).rollout
    assert [message["role"] for message in rollout.played] == [
        "assistant",
        "tool",
        "assistant",
        "tool",
        "user",
        "assistant",
    ]
    assert (rollout.reward, "Example." in json.dumps(rollout.messages)) == (None, False)


def logprobs_of(model, ids, positions):
    logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return torch.stack([logprobs[position - 1, ids[position]] for position in positions])


@pytest.mark.parametrize(("zero", "has_teacher"), [(2, False), (3, True)])
def test_distilling_is_the_update_of_plain_torch(tiny_model, tmp_path, zero, has_teacher):
    given = {
        "recipe": "arise-rl",
        "model": str(tiny_model),
        "loss.kl": 0,
        "loss.clip_low": 1,
        "loss.clip_high": 1e9,
        "distil.cap": 0.5,
    }
    given |= {"rollout.temperature": 1, "train": {"zero": zero, "precision": "fp32", "max_grad_norm": 1e9}}
    if has_teacher:
        given["teacher"] = str(save_tiny_model(tmp_path, num_hidden_layers=1))
    settings = resolve_settings(given)
    learner, (plain, _) = Learner(settings, tiny_model), load_model(settings.model, tiny_model, torch.float32, 0)
    teacher, _ = load_model(
        settings.model.model_copy(update={"name": given.get("teacher", given["model"])}), tmp_path, torch.float32, 0
    )
    sample = Sample(played(learner.chat).rollout, 0.0, Lesson(0.3, "Mind it.", False))
    now = logprobs_of(plain, sample.token_ids, sample.positions)
    taught = logprobs_of(teacher, *with_context(sample, "Mind it.", learner.chat, "system"))
    loss = (0.3 * (now - taught).clamp(max=0.5).detach() * (now + 6).exp()).mean()
    loss.backward()
    update = learner.update(Batch(1, 0, [sample], settings, distils=True))
    norm = torch.cat([weight.grad.flatten() for weight in plain.parameters()]).norm()
    assert (update.loss, update.metrics["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-3)

    text, prompt = (
        "A skill that is longer than its limit.",
        learner.chat.opening([{"role": "user", "content": "Hi"}], ())[1],
    )
    (scored,) = learner.score(ScoreRequest(Task(prompt="Hi"), [text], 9))
    expected = logprobs_of(plain, prompt + TOKENIZER.encode(text), range(len(prompt), len(prompt) + 9))
    assert scored == pytest.approx(expected.tolist(), abs=0.01)


def test_a_teacher_with_another_tokenizer_is_refused(tiny_model, tmp_path):
    other = save_tiny_model(tmp_path) / "tokenizer.json"
    other.write_text(
        other.read_text().replace('"cat": ', '"cab": ').replace('"ca",\n        "t"', '"ca",\n        "b"')
    )
    with pytest.raises(BadInput, match=r"teacher\.name: .* has another tokenizer"):
        Learner(resolve_settings({"model": str(tiny_model), "teacher": str(tmp_path)}), tiny_model)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["recipe=rler", "reflector={catalogue='vocabulary.toml'}"], "Set 'reflector.judge'"),
        (["recipe=gkd"], "Set 'teacher.name'"),
        (["recipe=rised-inspired"], "Give them as 'rubrics'"),
        (["recipe=arise-rl", "env=qa"], "'qa' has no tools"),
        (["recipe=grpo", "env=qa"], "needs an 'answer'"),
        (
            ["envs.place-0=places:Even", "envs.place1=qa"],
            "line 2: there is no environment 'place-1' under 'envs'. Did you mean",
        ),
        (["envs.place-0.max_turns=3"], "envs.place-0.name: there is no environment 'place-0'"),
        (["recipe=skill-library", "skills=vocabulary.toml"], "holds no skills. Start each with a line [[skills]]"),
        (["gate=places:Even"], "should be a subclass of rubricdb.ledger.rules.Gate"),
    ],
)
def test_what_a_config_lacks_is_named_before_anything_starts(cli, folder, tmp_path, monkeypatch, settings, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    config = write_run(tmp_path, "no-model", "http://127.0.0.1:1/v1")
    if "catalogue" in settings[-1]:
        config.write_text(config.read_text().replace('reflector = { judge = "main" }', ""))
    result = cli("train", config, *setting(*settings))
    assert (result.status, message in result.err, folder.exists()) == (2, True, False), result.err
