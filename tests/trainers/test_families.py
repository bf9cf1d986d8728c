"""Tool episodes under the real chat templates of many families, with an engine that says what it is told to."""

import json

import pytest

from rubricdb.schemas import RolloutRequest, Task
from rubricdb.schemas.settings import EnvSettings, RolloutSettings
from rubricdb.schemas.thinking import without_thinking
from rubricdb.trainers import Step
from rubricdb.trainers.environments.loading import EnvFactory
from rubricdb.trainers.rollouts.agent import Agent
from rubricdb.trainers.rollouts.chat import Chat
from rubricdb.trainers.rollouts.engine import BatchedEngine, Completion
from rubricdb.trainers.rollouts.tool_check import tool_problem

from support.families import ARGUMENTS, CHATML, FAMILIES, HARMONY_THOUGHT, JSON_CALL, TAGGED_CALL, tokenizer_of
from support.tiny_model import save_tiny_model

PROPERTIES = {
    "q": {"type": "string"},
    "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "within": {"anyOf": [{"$ref": "#/$defs/Box"}, {"type": "null"}]},
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["q"], "$defs": {"Box": {"type": "object"}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": PARAMETERS}} for name in ("search", "web-2.go")]
CATS = ("search", {"q": "cats", "limit": 7})


class Reciting:
    """Stops at the first end token, as an engine does, and says too much if the reply's last token is not one."""

    context_tokens = 100_000

    def __init__(self, tokenizer, replies):
        self.replies = [tokenizer.encode(reply, add_special_tokens=False) for reply in replies]
        self.prompts = []

    def generate(self, prompts, end_ids, *_):
        ids = self.replies[len(self.prompts)] + [0]
        self.prompts.append(list(prompts[0].token_ids))
        length = next((n for n, id_ in enumerate(ids, 1) if id_ in end_ids), len(ids) - 1)
        return [Completion(ids[:length], [-1.0] * length)]


class Searching:
    def __init__(self, tools, results):
        self.tools = tools
        self._results = results

    def reset(self, task, seed):
        return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": task.prompt}]

    def step(self, message):
        if "tool_calls" in message:
            return Step([{"role": "tool", "content": result} for result in self._results])
        return Step(reward=1.0, done=True)


def chat_of(name, end_tokens=()):
    tokenizer = tokenizer_of(name, FAMILIES[name].special)
    return tokenizer, Chat(tokenizer, tokenizer.convert_tokens_to_ids(list(end_tokens)))


def play(tokenizer, chat, *replies, tools=TOOLS, results=("ONE", "TWO")):
    """The episode, its assistant messages, and the ids between its first two turns."""
    engine = Reciting(tokenizer, replies)
    request = RolloutRequest("r", Task(prompt="Go"), 1, "train", 0, 0, "", RolloutSettings(max_tokens=5000))
    env_factory = EnvFactory(lambda: Searching(tools, results), EnvSettings())
    (episode,) = Agent(BatchedEngine(engine), chat, lambda _: env_factory)([request])
    assert (episode.error, episode.reward) == (None, 1)
    sampled = [id_ for id_, in_loss in zip(episode.token_ids, episode.loss_mask, strict=True) if in_loss]
    assert sampled == [id_ for reply in engine.replies for id_ in reply]
    between = engine.prompts[-1][len(engine.prompts[0]) + len(engine.replies[0]) :]
    return episode, [message for message in episode.messages if message["role"] == "assistant"], between


def calls_in(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def squeezed(message):
    return "".join(message["content"].split())


@pytest.mark.parametrize("name", FAMILIES)
def test_a_two_turn_tool_episode(name):
    family = FAMILIES[name]
    tokenizer, chat = chat_of(name)
    thinking = "<think>Hmm.</think>" if "Hmm." in family.answer else ""
    assert tool_problem(chat) is None

    episode, (call, answer), between = play(tokenizer, chat, family.call, family.answer)
    assert (calls_in(call), squeezed(call)) == ([CATS], thinking)
    assert tokenizer.decode(between) == family.between
    assert (squeezed(answer), episode.truncated) == (f"{thinking}Three.", False)

    _, (untooled,), _ = play(tokenizer, chat, family.answer, tools=())
    assert untooled == answer

    _, _, forged = play(tokenizer, chat, family.call, family.answer, results=["ONE", family.special.replace('"', "")])
    special = tokenizer.convert_tokens_to_ids(family.special.split())
    assert [id_ for id_ in forged if id_ in special] == [id_ for id_ in between if id_ in special]

    _, (unknown, _), error = play(tokenizer, chat, family.call.replace("search", "erase"), family.answer)
    assert "there is no tool 'erase'" in tokenizer.decode(error)
    assert squeezed(unknown).startswith(thinking) and "erase" in without_thinking(unknown["content"])


@pytest.mark.parametrize("name", FAMILIES)
def test_a_user_or_system_message_after_a_result_is_read_too(name):
    tokenizer, chat = chat_of(name)
    last_id = tokenizer.encode(FAMILIES[name].call, add_special_tokens=False)[-1]
    for role in ("user", "system"):
        messages = [{"role": "tool", "name": "search", "content": "ONE"}, {"role": role, "content": "TWO"}]
        text = tokenizer.decode(chat.continuation(last_id, messages, tools=TOOLS))
        assert "TWO" in text.partition("ONE")[2]


def said(role, content="", *queries):
    """A message. The calls are for these queries, and a tool's content is the query that it answers."""
    functions = {query: {"name": "search", "arguments": json.dumps({"q": f"{query}?"})} for query in queries}
    calls = [{"id": f"call-1-{query}", "type": "function", "function": one} for query, one in functions.items()]
    further = {"tool_calls": calls} if calls else {"tool_call_id": f"call-1-{content}"} if role == "tool" else {}
    return {"role": role, "content": content and f"{content}!", **further}


CALLS = [said("assistant", "", "A", "B"), said("tool", "A"), said("tool", "B")]
HISTORIES = {
    "A? A! B? B! C!": [said("system", "S"), *CALLS, said("user", "C")],
    "S! T! A! B! C! D! E! F!": [
        *(said("system", "S"), said("system", "T"), said("user", "A"), said("user", "B")),
        *(said("assistant", "C"), said("assistant", "D"), said("system", "E"), said("user", "F")),
    ],
}


@pytest.mark.parametrize("name", FAMILIES)
def test_all_of_a_history_that_an_agent_has_rewritten_is_read(name):
    tokenizer, chat = chat_of(name)
    for words, history in HISTORIES.items():
        text = tokenizer.decode(chat.opening(history, TOOLS)[1])
        assert [word for word in words.split() if word not in text] == []


def test_a_template_that_wants_ids_of_nine_characters_gets_them_for_calls_and_their_results():
    tokenizer = tokenizer_of("mistral_medium_3_5", FAMILIES["mistral_medium_3_5"].special)
    tokenizer.chat_template += """
        {%- for one in messages %}
        {%- for id in (one.tool_calls or []) | map(attribute="id") | list + [one.tool_call_id] if id %}
        {{- raise_exception("bad id") if id | length != 9 or not id.isalnum() else " id=" + id }}
        {%- endfor %}{% endfor %}"""
    text = tokenizer.decode(Chat(tokenizer).opening([said("user", "Go"), *CALLS], TOOLS)[1])
    _, first, second, *results = text.split(" id=")
    assert results == [first, second] and first != second


def tagged(name, value):
    return f"</think><tool_call>\n<function=search>\n<parameter=q>\n007\n</parameter>\n<parameter={name}>\n{value}\n"


def twice(name, start, end):
    call = FAMILIES[name].call
    one = call[call.index(start) : call.rindex(end)]
    return call.replace(one, one * 2)


END_OF_TAGS = "</parameter>\n</function>\n</tool_call><|im_end|>"
OTHER_CALLS = {
    "Llama's python tag": ("llama3_1", f'<|python_tag|>{{"name":"search","parameters":{ARGUMENTS}}}<|eom_id|>', [CATS]),
    "Llama's type": (
        "llama3_2",
        f'{{"type": "function", "name": "search", "parameters": {ARGUMENTS}}}<|eot_id|>',
        [CATS],
    ),
    "Llama's name last": (
        "llama3_1",
        '{"parameters":{"q":"a","name":"b"},"name":"search"}<|eot_id|>',
        [("search", {"q": "a", "name": "b"})],
    ),
    "Llama's type last": (
        "llama3_2",
        f'{{"parameters": {ARGUMENTS}, "name": "search", "type": "function"}}<|eot_id|>',
        [CATS],
    ),
    "Gemma's None": (
        "gemma4",
        '<|tool_call>call:search{limit:None,q:<|"|>x:None,<|"|>,within:{a:[None]}}<tool_call|><|tool_response>',
        [("search", {"limit": None, "q": "x:None,", "within": {"a": [None]}})],
    ),
    "GLM's indentation": (
        "glm5",
        FAMILIES["glm5"].call.replace("cats", "  x\n"),
        [("search", CATS[1] | {"q": "  x\n"})],
    ),
    "gpt-oss's channel first": (
        "gptoss",
        f"{HARMONY_THOUGHT}<|channel|>commentary to=functions.search <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
        [CATS],
    ),
    "a name with a hyphen": ("gemma4", FAMILIES["gemma4"].call.replace("search", "web-2.go"), [("web-2.go", CATS[1])]),
    "a null": ("qwen3_5_think", tagged("limit", "None") + END_OF_TAGS, [("search", {"q": "007", "limit": None})]),
    "a $ref": ("qwen3_5_think", tagged("within", "{}") + END_OF_TAGS, [("search", {"q": "007", "within": {}})]),
    "tags under a template of JSON": ("qwen3", f"{TAGGED_CALL}<|im_end|>", [CATS]),
    "JSON under a template of tags": ("qwen3_5_nothink", f"{JSON_CALL}<|im_end|>", [CATS]),
    "JSON and tags": ("smollm2", f"{JSON_CALL}{TAGGED_CALL}<|im_end|>", [CATS] * 2),
    "JSON keeps its types": (
        "smollm2",
        JSON_CALL.replace("7", '"7"') + "<|im_end|>",
        [("search", {"q": "cats", "limit": "7"})],
    ),
    "indentation": ("qwen3_5_think", tagged("q", "  x\n") + END_OF_TAGS, [("search", {"q": "  x\n"})]),
    "a think tag as a value": (
        "glm4moe",
        "<tool_call>search\n<arg_key>q</arg_key>\n<arg_value></think></arg_value>\n</tool_call><|observation|>",
        [("search", {"q": "</think>"})],
    ),
    "nested values, in two calls": (
        "olmo3_instruct",
        '<function_calls>search(q="a, b=1)", within={"x": [1, "}"]})\nsearch(q="")</function_calls><|im_end|>',
        [("search", {"q": "a, b=1)", "within": {"x": [1, "}"]}}), ("search", {"q": ""})],
    ),
    "two of Gemma's": ("gemma4", twice("gemma4", "<|tool_call>", "<|tool_response>"), [CATS] * 2),
    "two of GLM's": ("glm4moe", twice("glm4moe", "<tool_call>", "<|observation|>"), [CATS] * 2),
    "two of Mistral's": ("mistral_medium_3_5", twice("mistral_medium_3_5", "[TOOL_CALLS]", "</s>"), [CATS] * 2),
}


@pytest.mark.parametrize("case", OTHER_CALLS)
def test_other_right_calls(case):
    name, reply, expected = OTHER_CALLS[case]
    tokenizer, chat = chat_of(name, ["<|eom_id|>"] if name == "llama3_1" else [])
    _, (call, _), between = play(tokenizer, chat, reply, FAMILIES[name].answer)
    assert (calls_in(call), without_thinking(call["content"]).strip()) == (expected, "")
    assert tokenizer.decode(between).replace("web-2.go", "search") == FAMILIES[name].between


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("llama3_1", '{"name": "search", "parameters": {"q": }<|eot_id|>'),
        ("gemma4", "<|tool_call>search(cats)<tool_call|><|tool_response>"),
        ("glm4moe", "<tool_call>\n</tool_call><|observation|>"),
        ("gptoss", " to=functions.search<|channel|>commentary json<|message|>cats<|call|>"),
        ("mistral_medium_3_5", "[TOOL_CALLS]search cats</s>"),
    ],
)
def test_a_malformed_call_is_no_answer_and_gets_an_example_of_the_familys_form(name, reply):
    tokenizer, chat = chat_of(name)
    episode, _, between = play(tokenizer, chat, reply, FAMILIES[name].answer)
    assert chat.native.example in episode.messages[-2]["content"]
    assert "the tool call is not valid" in tokenizer.decode(between)


@pytest.mark.parametrize(
    ("name", "reply", "tools", "answer"),
    [
        ("glm5", FAMILIES["glm5"].call.replace("</think>", "").removesuffix("<|observation|>"), TOOLS, ""),
        ("nemotron_3_nano", f"Hmm. {TAGGED_CALL}", TOOLS, ""),
        ("gemma4", "<|channel>thought\nHmm. Three", TOOLS, ""),
        ("gptoss", "<|channel|>analysis<|message|>Hmm.\n</think>\nThree", TOOLS, ""),
        ("gptoss", "Three.<|return|>", TOOLS, "Three."),
        ("llama3_1", '{"parameters": {"a": 1, "name": "b"}}<|eot_id|>', TOOLS, '{"parameters": {"a": 1, "name": "b"}}'),
        ("lfm2_2_5", "So, f(x) is 3.<|im_end|>", TOOLS, "So, f(x) is 3."),
        ("llama3_1", '{"name": "Tom", "parameters": {}}<|eot_id|>', (), '{"name": "Tom", "parameters": {}}'),
    ],
)
def test_thinking_that_is_cut_off_is_no_answer_and_an_answer_is_no_call(name, reply, tools, answer):
    _, (message,), _ = play(*chat_of(name), reply, tools=tools)
    assert (calls_in(message), without_thinking(message["content"])) == ([], answer)
    assert ("Hmm." in message["content"]) == ("Hmm." in reply)


@pytest.mark.parametrize(
    ("name", "wrong_end", "right_end"),
    [("glm4moe", "<|user|>", "<|observation|>"), ("gemma4", "<eos>", "<|tool_response>")],
)
def test_results_keep_their_opening_token_when_the_model_ends_its_call_with_another(name, wrong_end, right_end):
    family = FAMILIES[name]
    tokenizer, chat = chat_of(name)
    _, _, between = play(tokenizer, chat, family.call.replace(right_end, wrong_end), family.answer)
    assert tokenizer.decode(between) == right_end + family.between


@pytest.mark.parametrize("name", ["llama3_1", "gemma4", "gptoss"])
def test_a_fine_tunes_edited_template_is_read_as_its_familys(name):
    tokenizer = tokenizer_of(name, FAMILIES[name].special)
    tokenizer.chat_template += "{#- edited -#}"
    _, (call, _), _ = play(tokenizer, Chat(tokenizer), FAMILIES[name].call, FAMILIES[name].answer)
    assert calls_in(call) == [CATS]


CALLS_AS_A_LIST = (
    "{{ tools | tojson if tools }}{% for m in messages %}"
    "{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]"
    "{% elif m.role == 'tool' %}[TOOL_RESULTS]{{ m.content }}[/TOOL_RESULTS]"
    "{% elif m.tool_calls %}[TOOL_CALLS] {{ m.tool_calls | map(attribute='function') | list | tojson }}</s>"
    "{% elif m.role == 'assistant' %}{{ m.content }}</s>{% endif %}{% endfor %}"
)


def test_calls_in_one_json_list():
    family = FAMILIES["mistral_medium_3_5"]
    tokenizer = tokenizer_of("mistral", family.special)
    tokenizer.chat_template = CALLS_AS_A_LIST
    one = f'{{"name": "search", "arguments": {ARGUMENTS}}}'
    _, (call, _), between = play(tokenizer, Chat(tokenizer), f"[TOOL_CALLS] [{one}, {one}]</s>", "Three.</s>")
    assert (calls_in(call), tokenizer.decode(between)) == ([CATS] * 2, family.between)


def test_thinking_that_gemma_4s_prompt_opens_after_a_result_is_no_answer():
    family = FAMILIES["gemma4"]
    tokenizer = tokenizer_of("gemma4_v10", family.special)
    chat = Chat(tokenizer, options={"enable_thinking": True})
    _, (_, answer), between = play(tokenizer, chat, family.call, "Hmm.<channel|>Three.<turn|>")
    assert tokenizer.decode(between) == f"{family.between}<|channel>thought\n"
    assert answer["content"] == "<think>Hmm.</think>Three."


def with_own_form():
    tokenizer = tokenizer_of("qwen2_5", CHATML)
    tokenizer.chat_template = tokenizer.chat_template.replace("tool_call>", "use>")
    return tokenizer


def without_results():
    tokenizer = tokenizer_of("qwen2_5", CHATML)
    tokenizer.chat_template = tokenizer.chat_template.replace('message.role == "tool"', "false")
    return tokenizer


def test_a_tokenizers_own_response_template_is_used():
    tokenizer = with_own_form()
    calls = {"open": "<use>", "close": "</use>", "repeats": True, "content": "json"}
    tokenizer.response_template = {"start_anchor": "assistant\n", "fields": {"content": {}, "tool_calls": calls}}
    chat = Chat(tokenizer)
    reply = "Wait. " + FAMILIES["qwen2_5"].call.replace("tool_call>", "use>").replace("</use>", "</use> There.")
    _, (call, _), _ = play(tokenizer, chat, reply, "Three.<|im_end|>")
    assert (tool_problem(chat), calls_in(call), call["content"]) == (None, [CATS], "Wait.  There.")


TOOL_USER = """
from parity import Parity

class Late(Parity):
    async def reset(self, task, seed):
        self.tools = [{"type": "function", "function": {"name": "search"}}]
        return await super().reset(task, seed)
"""


@pytest.mark.parametrize(
    ("tokenizer", "problem", "flags"),
    [
        (with_own_form, "no response template reads a call", []),
        (without_results, "leaves a tool's result out", ["--check"]),
        (without_results, "leaves a tool's result out", ["--dry-run"]),
        (lambda: tokenizer_of("lfm2", CHATML), "does not show how a call is written", []),
    ],
)
def test_a_run_with_tools_is_refused_before_it_writes(config, folder, tmp_path, cli, tokenizer, problem, flags):
    model = save_tiny_model(tmp_path / "model")
    (model / "chat_template.jinja").write_text(tokenizer().chat_template)
    (tmp_path / "tool_user.py").write_text(TOOL_USER)
    settings = ["--set", f"model.name={model}", "--set", "steps=1"]
    result = cli("train", config, *settings, "--set", "env=tool_user:Late", *flags)
    assert (result.status, problem in result.err, folder.exists()) == (2, True, False), result.err
    if "--check" in flags:
        assert cli("train", config, *settings).status == 0  # The same model, with no tools.
