"""A real server with a real model as judge, reflector, typer and policy. This tests the protocol alone."""

import os

import pyarrow.parquet as pq
import pytest

from rubricdb.judges import LlmJudge, LlmReflector
from rubricdb.plugins.worker import settled
from rubricdb.schemas import BadInput, Case, Finding, RefineRequest, Rollout, Rubric, Skill, Task

from support.processes import REPOSITORY, rubricdb, setting
from support.seeds import only_when_thorough
from support.servers import running

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "llama-key-4711"
RUBRIC = Rubric(id="gives-the-unit", criterion="The answer gives the value together with its unit.")


@pytest.fixture(scope="module")
def url(llama_server, tmp_path_factory):
    from support.gguf_file import write_gguf

    folder = tmp_path_factory.mktemp("llama")
    write_gguf(MODEL, folder / "model.gguf")
    command = [llama_server, "-m", folder / "model.gguf", "--jinja", "-np", 2, "-c", 2 * 6144, "--api-key", KEY]
    command += ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]  # This build converts 16-bit floats in software.
    with running(command, folder / "log") as address:
        yield address


@pytest.fixture
def judge(url, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    return LlmJudge(url, "smol", api_key_env="JUDGE_KEY", structured_output="json_schema")


def test_a_run_from_a_pool_of_one_rubric_is_judged_and_reflected_on(url, folder, tmp_path):
    tasks = (REPOSITORY / "examples/lookup/train.jsonl").read_text().splitlines()[:2]
    (tmp_path / "tasks.jsonl").write_text("\n".join(task.replace('"types"', '"were"') for task in tasks))
    (tmp_path / "types.toml").write_text('[[types]]\nid = "look-up"\ndefinition = "Fetches a fact with a tool."')
    (tmp_path / "rubrics.toml").write_text(f'[[rubrics]]\nid = "{RUBRIC.id}"\ncriterion = "{RUBRIC.criterion}"')
    (tmp_path / "config.toml").write_text(f"""
        run = "judged"
        steps = 1
        rubrics = "rubrics.toml"
        tasks.train = "tasks.jsonl"
        model = {{ name = "{MODEL}", lora_rank = 8, lora_layers = 4 }}
        env = {{ name = "lookup", max_turns = 2 }}
        rollout = {{ batch = 1, group = 2, max_turn_tokens = 16 }}
        lifecycle = {{ every = 1, min_applicable = 100, max_added = 1, max_diagnoses = 2 }}
        reflector.judge = "main"
        typer = {{ judge = "main", types = "types.toml" }}
        judges.main = {{ base_url = "{url}", model = "smol", api_key_env = "JUDGE_KEY", max_error_rate = 0.2 }}
    """)
    assert rubricdb("train", tmp_path / "config.toml", env=os.environ | {"JUDGE_KEY": KEY})["step"] == 1
    (first,) = (row for row in rubricdb("rubrics") if row["id"] == RUBRIC.id)
    assert (first["passed"] + first["failed"] + first["not_applicable"], first["errors"]) == (2, 0)
    assert rubricdb("sql", "SELECT count(*) AS n, count(error) AS failed FROM diagnoses") == [{"n": 2, "failed": 0}]
    used = "SELECT DISTINCT purpose FROM model_calls WHERE prompt_tokens > 0 AND completion_tokens > 0 ORDER BY 1"
    assert [row["purpose"] for row in rubricdb("sql", used)] == ["generate", "judge", "type"]
    assert rubricdb("sql", "SELECT step, author FROM proposals") == [{"step": 1, "author": "model smol"}]
    assert '"verdicts"' in rubricdb("show", "1-0000-0")["judge_calls"][-1]["raw"]
    assert rubricdb("replay")["mismatches"] == []


def served_at(url):
    return setting(f"model.base_url={url}", "model.name=smol", "model.api_key_env=JUDGE_KEY")


def test_collect_finds_a_skill_for_a_served_model_and_hands_it_over(url, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    config = REPOSITORY / "examples/lookup/config.toml"
    held_out = tmp_path / "held_out.jsonl"
    held_out.write_text((config.parent / "held_out.jsonl").read_text().splitlines()[0])
    flags = [*served_at(url), *setting(f"tasks.eval={held_out}", "eval.samples=1", "rollout.temperature=0.1")]
    flags += setting("rollout.batch=1", "rollout.group=2", "lifecycle.every=1", "lifecycle.min_applicable=1")
    for steps in (1, 2):
        result = cli("collect", config, *flags, "--set", f"steps={steps}", "--json")
        assert result.json == {"run": "demo", "step": steps}, result.err
    played = "SELECT count(*) AS n, count(error) AS broken, min(generated_tokens) > 0 AS counted FROM rollouts"
    assert cli("sql", f"{played} WHERE split = 'train'", "--json").json == [{"n": 4, "broken": 0, "counted": True}]
    assert cli("skill", "export", tmp_path / "skills").status == 0
    assert "unit" in (tmp_path / "skills/gives-the-unit/SKILL.md").read_text()
    assert cli("evaluate", config, *flags, "--json").json["rollouts"] == 1
    assert cli("replay", "--json").json["mismatches"] == []


@only_when_thorough
def test_ruscarl_takes_steps_on_healthbench_as_it_is_published(url, folder, public_data):
    tasks = public_data / "tasks/ruscarl_healthbench_val_first40.parquet"
    flags = setting(f"tasks.train={tasks}", f"judges.main.base_url={url}", "judges.main.api_key_env=JUDGE_KEY")
    flags += setting("steps=2", "rollout.batch=1", "rollout.max_turn_tokens=8")
    flags += setting("seed=59")  # It draws tasks of 4 and 5 rubrics. One of 16 takes this judge minutes.
    trained = rubricdb("train", REPOSITORY / "examples/healthbench.toml", *flags, env=os.environ | {"JUDGE_KEY": KEY})
    published = [one for row in pq.read_table(tasks).to_pylist() for one in row["reward_model"]["rubrics"]]
    recorded = rubricdb("sql", "SELECT criterion, weight FROM rubrics")
    assert (trained["step"], len(recorded)) == (2, 490)
    assert sorted((row["criterion"].strip(), row["weight"]) for row in recorded) == sorted(
        (one["criterion"].strip(), one["points"]) for one in published
    )
    judged = rubricdb("sql", "SELECT count(*) AS n FROM verdicts WHERE outcome != 'error' GROUP BY rollout ORDER BY n")
    assert [row["n"] for row in judged] == [4, 4, 5, 5]
    decided = rubricdb("sql", "SELECT DISTINCT rollout FROM verdicts WHERE outcome IN ('pass', 'fail')")
    assert len(decided) == 4
    assert rubricdb("replay")["mismatches"] == []


def test_the_server_answers_discover_and_grade_with_citations(judge, ledger):
    run = ledger.run("logged")
    for number, reply in enumerate(["It is 5.", "It is 5 km."] * 2):
        messages = [{"role": "user", "content": "How far is the ferry?"}, {"role": "assistant", "content": reply}]
        run.record(Rollout(id=f"r{number}", task="t", reward=number % 2, messages=messages))
    candidates = run.discover(judge, limit=1)  # How many it proposes is the model's to say.
    assert [(one["tried"], one["errors"]) for one in candidates] == [(1, 0)] * len(candidates)
    answered = ledger.sql("SELECT purpose FROM model_calls WHERE error IS NULL ORDER BY commit, row")["purpose"]
    assert list(answered) == ["judge", "generate"] + ["judge"] * bool(candidates)
    graded = run.grade(judge, [RUBRIC.model_dump(include={"id", "criterion"})], limit=1)
    assert (graded["verdicts"], graded["errors"]) == (1, 0)
    assert '"cites"' in run.show("r0")["judge_calls"][-1]["raw"]


def test_the_server_takes_the_refiners_schema(judge):
    findings = {"1-0000-0": [Finding("fault", "Execution", "It left out the unit.")], "1-0000-1": []}
    refinement = RefineRequest(RUBRIC, Skill(id="s", text="Give the unit."), findings)
    assert settled(LlmReflector(judge).refine(refinement))


def test_its_refusal_of_a_long_transcript_is_an_error_with_that_cause_and_no_retry(judge):
    rollout = Rollout(id="r", task="t", messages=[{"role": "user", "content": "many words " * 5000}])
    (assessment,) = judge.assess([Case(Task(id="t"), rollout, [RUBRIC])])
    outcome, cause, _ = assessment.judgements[RUBRIC.id]
    assert (outcome, "context length" in cause, len(assessment.calls)) == ("error", True, 1)


def test_a_wrong_key_is_found_at_once(url, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "another-key")
    with pytest.raises(BadInput, match=r"HTTP 401.*Put a valid key in JUDGE_KEY"):
        LlmJudge(url, "smol", api_key_env="JUDGE_KEY").require_reachable()
