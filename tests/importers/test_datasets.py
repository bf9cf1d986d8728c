"""`export --as`, and the filters of every export."""

import json

import pytest

from rubricdb.schemas import BadInput, Rollout, Task, Verdict
from rubricdb.schemas.sequences import SEQUENCES

from support.commits import in_pieces

SYSTEM = {"role": "system", "content": "Help."}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]


def user(text):
    return {"role": "user", "content": text}


def reply(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(arguments):
    return reply(
        None, tool_calls=[{"id": "c", "type": "function", "function": {"name": "find", "arguments": arguments}}]
    )


def rollout(id_, reward=None, messages=None, **fields):
    messages = [user("Hi"), reply(id_)] if messages is None else messages
    return Rollout(id=id_, reward=reward, messages=messages, **{"task": "t"} | fields)


@pytest.fixture
def run(ledger):
    return ledger.run("r")


@pytest.fixture
def export(run, tmp_path):
    """The rows, and the result."""

    def exported(kind, **options):
        result = run.export_dataset(tmp_path / "data.jsonl", kind, force=True, **options)
        return list(map(json.loads, (tmp_path / "data.jsonl").read_text().splitlines())), result

    return exported


def column(rows, *names):
    return [tuple(row[name] for name in names) if len(names) > 1 else row[names[0]] for row in rows]


def test_messages_take_the_shape_that_templates_read(run, export):
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Do"}, {"type": "text", "text": "ne"}]
    said = [user("Hi"), call('{"n": 1}'), {"role": "tool", "content": {"n": 2}}, call(""), reply(parts, sampled=False)]
    with in_pieces():
        run.record(
            [
                rollout(
                    "a", messages=[*said, reply("Lost", received=False)], tools=TOOLS, token_ids=[1], loss_mask=[True]
                )
            ]
        )
        run.flush()
    (row,), _ = export("sft")
    assert row["tools"] == TOOLS
    assert row["messages"] == [
        user("Hi"),
        call({"n": 1}) | {"content": ""},
        {"role": "tool", "content": '{"n":2}'},
        call({}) | {"content": ""},
        reply("Done", reasoning_content="Hm."),
    ]


def test_what_makes_no_row_is_counted(run, export):
    unusable = [[user("Hi"), call(text)] for text in ('{"n": ', "[1]", '{"n": NaN}')]
    unusable += [[], [user("Hi")], [reply("Alone")], [user([{"type": "image_url"}]), reply("A cat.")]]
    run.record([rollout(f"u{n}", 1, messages) for n, messages in enumerate(unusable)])
    run.record([rollout("a", 1), rollout("b"), rollout("c", error="Lost"), rollout("d", 1, role="generator")])
    run.record([rollout("e", 1, [reply("Yes")], task="asked")], tasks=[Task(id="asked", prompt="Well?")])
    rows, result = export("kto")
    assert column(rows, "rollout", "prompt") == [("a", [user("Hi")]), ("e", [user("Well?")])]
    once = dict.fromkeys(("no_prompt", "not_text", "unscored", "broken", "other_role"), 1)
    assert result["left_out"] == {"bad_tool_call": 3, "no_transcript": 2, **once}


def test_other_splits_are_held_out_only_beside_training(run, export):
    run.record([rollout("e", split="eval"), rollout("p", split="probe")])
    assert column(export("sft")[0], "rollout") == ["e", "p"]
    run.record([rollout("t")])
    rows, result = export("sft")
    assert (column(rows, "rollout"), result["left_out"]) == (["t"], {"held_out": 2})
    assert column(export("sft", held_out=True)[0], "rollout") == ["e", "p", "t"]
    assert column(export("sft", split="eval")[0], "rollout") == ["e"]


def test_guidance_is_kept_only_if_asked(run, export):
    guided = [{"role": "system", "content": "Help.\n\nCheck it twice."}, user("Hi"), reply("Yes")]
    run.record([rollout("a", 1, guided, guidance="Check it twice.", prompt_messages=2)])
    assert export("kto")[0][0]["prompt"] == [SYSTEM, user("Hi")]
    assert export("kto", guidance=True)[0][0]["prompt"] == guided[:2]


def test_guidance_leaves_a_users_message_or_a_note_says_that_it_may_not(run, export, caplog):
    said = [user("Check it twice.\n\nHi"), reply("Yes")]
    plain = {"plain_prompt": [user("Hi")]}
    run.record(
        [rollout(id_, 1, said, guidance="Check it twice.", details=own) for id_, own in [("a", {}), ("b", plain)]]
    )
    assert column(export("sft")[0], "messages") == [[user("Hi"), reply("Yes")]] * 2
    assert "Skills may be left" not in caplog.text
    run.record([rollout("c", 1, said, skills=["twice"])])
    export("sft")
    assert "Skills may be left in 1 rollout" in caplog.text


def test_each_sequence_is_a_row(run, export):
    said = [user("Hi"), reply("One", sequence=0), user("Sum up"), reply("Two", sequence=1)]
    layout = {"tokens": 1, "plain_prompt_tokens": 0, "prompt_messages": 1, "tools": []}
    details = {SEQUENCES: [layout | {"messages": [0, 1]}, layout | {"messages": [2, 3]}]}
    run.record([rollout("a", 1, said, details=details, prompt_messages=1, token_ids=[1, 2], loss_mask=[True, True])])
    assert column(export("sft")[0], "messages") == [[user("Hi"), reply("One")], [user("Sum up"), reply("Two")]]


def test_dpo_pairs_the_best_and_worst_that_can_be_used(run, export):
    run.record([rollout(f"a{n}", reward, group="a") for n, reward in enumerate([0.5, 0, 1, 1])])
    run.record([rollout("a4", 2, [], group="a"), rollout("b0", 3, group="b"), rollout("b1", 3, group="b")])
    run.record([rollout(f"u{n}", n, [SYSTEM, user(f"Hi {n}"), reply("Yes")], task="u", step=n + 1) for n in range(2)])
    run.record([rollout(f"v{n}", n, [user(f"Hi {n}"), reply("Yes")], task="v") for n in range(2)])
    run.record(
        [rollout(f"w{n}", n, [user("Hi"), reply("Yes"), *[user("So"), reply("No")] * n], task="w") for n in (0, 1)]
    )
    rows, result = export("dpo")
    assert column(rows, "prompt", "chosen", "rejected") == [
        ([user("Hi")], [reply("a2")], [reply("a1")]),
        ([SYSTEM], [user("Hi 1"), reply("Yes")], [user("Hi 0"), reply("Yes")]),
        ([user("Hi")], [reply("Yes"), user("So"), reply("No")], [reply("Yes")]),
    ]
    assert result["left_out"] == {"no_transcript": 1, "between": 2, "tied": 2, "nothing_shared": 2}


def test_dpo_pairs_by_task_where_a_group_was_recorded_with_one_rollout(run, export):
    run.record([rollout(f"a{n}", n, group=f"a{n}") for n in range(2)])
    run.record([rollout(f"b{n}", n, group=f"b{n % 2}", task="u") for n in range(4)])
    rows, result = export("dpo", max_reward=1)
    assert (column(rows, "chosen_rollout", "rejected_rollout"), result["left_out"]) == ([("a1", "a0")], {"alone": 2})


def judged(**outcomes):
    return [
        Verdict(rollout=id_, rubric=rubric, outcome=outcome)
        for id_, own in outcomes.items()
        for rubric, outcome in zip(("kind", "brief"), own.split(), strict=True)
    ]


VERDICTS = judged(a="pass pass", b="fail pass", c="error not_applicable")


@pytest.mark.parametrize(
    ("rewards", "options", "ranked_by", "labels"),
    [
        ((0, 1, 0.5), {}, "reward", [False, True, True]),
        ((0, 1, 0.5), {"threshold": 1}, "reward", [False, True, False]),
        ((0, 1, 0.5), {"rubric": "kind"}, "rubric", [True, False]),
        ((None, None, None), {}, "verdicts", [True, False]),
    ],
)
def test_what_a_label_rests_on(run, export, rewards, options, ranked_by, labels):
    run.record(list(map(rollout, "abc", rewards)), VERDICTS)
    rows, result = export("kto", **options)
    assert (column(rows, "label"), result["ranked_by"], result["good"]) == (labels, ranked_by, sum(labels))


def test_dpo_ranks_by_a_rubric_unless_its_outcome_is_a_filter(run, export):
    run.record(list(map(rollout, "abc", (0, 1, 2))), VERDICTS)
    assert column(export("dpo", rubric="kind")[0], "chosen_rollout", "rejected_rollout") == [("a", "b")]
    assert column(export("dpo", rubric="brief", outcome="pass")[0], "chosen_rollout") == ["b"]


def test_every_export_takes_the_filters(run, cli, tmp_path):
    run.record(list(map(rollout, "abc", (0, 1, 2))), VERDICTS)
    run.flush()
    path = tmp_path / "out.jsonl"
    filters = ("--rubric", "kind", "--outcome", "fail")
    on_rewards = ("--min-reward", 1, "--where", "reward < 2")
    for flags in (
        filters,
        on_rewards,
        ("--rollouts", *filters),
        ("--as", "sft", *filters),
        ("--as", "sft", *on_rewards),
    ):
        assert cli("export", path, *flags, "--force").status == 0
        assert {json.loads(line)["rollout"] for line in path.read_text().splitlines()} == {"b"}


def test_bad_requests_write_nothing(run, cli, tmp_path):
    run.record([rollout("a", 1), rollout("b", 1)])
    run.flush()
    for name, flags, message in [
        ("x.jsonl", "--as dpo", "2 rollouts: in a group whose best and worst do not differ"),
        ("x.parquet", "--as sft --min-reward 2", "No rollout matches"),
        ("x.csv", "--as sft", "Use .jsonl, .parquet"),
        ("x.jsonl", "--as ppo", "Choose from sft, dpo, kto"),
        ("x.jsonl", "--as sft --rollouts", "Give one of them"),
        ("x.jsonl", "--as sft --threshold 1", "use --min-reward"),
        ("x.jsonl", "--held-out", "Name one with --as"),
    ]:
        result = cli("export", tmp_path / name, *flags.split())
        assert (result.status, message in result.err, list(tmp_path.glob("x.*"))) == (2, True, []), result.err
    with pytest.raises(BadInput, match="is a number"):
        run.export_dataset(tmp_path / "x.jsonl", "kto", threshold=float("nan"))


def loaded(path):
    from datasets import load_dataset

    builder = "json" if path.suffix == ".jsonl" else "parquet"
    return load_dataset(builder, data_files=str(path), split="train", cache_dir=str(path.parent / "cache"))


TEMPLATE = """{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role + '\n' + m.content }}\
{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}<|im_end|>\
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"""


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize(
    ("kind", "ending", "tokens"),
    [("sft", ".jsonl", "labels"), ("dpo", ".parquet", "chosen_ids"), ("kto", ".jsonl", "completion_ids")],
)
def test_trl_takes_a_step_on_tool_calls(run, tmp_path, tiny_model, kind, ending, tokens):
    import trl
    from transformers import AutoModelForCausalLM

    from support.tiny_model import tiny_tokenizer

    calls = [call('{"city": "Oslo"}'), call('{"days": [1, 2]}')]
    talks = [[SYSTEM, user(f"Hi {n}"), calls[n], {"role": "tool", "content": "Sun"}, reply("Dry")] for n in range(2)]
    run.record([rollout(f"r{n}", 1 - n, talks[n], tools=TOOLS) for n in range(2)])
    run.export_dataset(tmp_path / f"data{ending}", kind)
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = TEMPLATE
    settings = {"max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    config = getattr(trl, f"{kind.upper()}Config")(str(tmp_path), learning_rate=0.01, report_to=[], **settings)
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    before = model.lm_head.weight.detach().clone()
    trainer = getattr(trl, f"{kind.upper()}Trainer")(
        model, args=config, train_dataset=loaded(tmp_path / f"data{ending}"), processing_class=tokenizer
    )
    trained_on = [tokenizer.decode([id_ for id_ in row[tokens] if id_ >= 0]) for row in trainer.train_dataset]
    assert any('find{"city": "Oslo"}' in text for text in trained_on)
    assert trainer.train().global_step == 1
    assert model.lm_head.weight.isfinite().all() and not model.lm_head.weight.equal(before)


@pytest.mark.slow
@pytest.mark.one_core
def test_a_first_tool_call_late_in_a_large_file_loads(run, tmp_path):
    run.record([rollout(f"r{n}", 1, [user("Hi " * 100_000), reply("Yes")]) for n in range(40)])
    run.record([rollout("late", 1, [user("Hi"), call('{"n": 1}')], tools=TOOLS)])
    run.export_dataset(tmp_path / "data.jsonl", "sft")
    rows = {row["rollout"]: row for row in loaded(tmp_path / "data.jsonl")}
    assert (len(rows), rows["late"]["tools"]) == (41, TOOLS)
    assert rows["late"]["messages"][1]["tool_calls"] == call({"n": 1})["tool_calls"]
