import signal
import subprocess
import sys
from collections import Counter

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.rules import advantages
from rubricdb.ledger.rules.lifecycles import arise as lifecycle
from rubricdb.ledger.rules.lifecycles.review import review
from rubricdb.schemas import Rollout, Verdict

from support.processes import COMMAND, SMALL_SIMULATION, commit_files, run, snapshot

FIELDS = {
    "runs": "run recipe step",
    "rubrics": "id version status passed failed not_applicable errors pass_rate",
    "skills": "id version status",
    "priorities": "task_type capability successes failures priority",
    "rollouts": "id step task reward",
    "history": "step action subject actor",
}


@pytest.mark.parametrize("command", FIELDS)
def test_a_listing_has_its_fields_and_says_that_it_is_simulated(simulated, cli, command):
    rows = cli(command, "--json").json
    assert rows and all(set(FIELDS[command].split()) <= row.keys() for row in rows)
    text = cli(command)
    assert text.status == 0
    assert (
        "simulated" in text.out and str(rows[-1 if command == "skills" else 0][FIELDS[command].split()[0]]) in text.out
    )


def test_from_a_retired_rubric_to_a_failing_transcript(simulated, cli):
    retired = next(row["id"] for row in cli("rubrics", "--json").json if row["status"] == "retired")
    why = cli("why", retired, "--json").json
    first, *_, last = why["decisions"]
    assert (why["status"], first["action"], last["action"]) == ("retired", "add", "retire")
    steps = f"{last['first_step']}-{last['step']}"
    (window,) = (row for row in cli("rubrics", "--steps", steps, "--json").json if row["id"] == retired)
    assert (last["passed"], last["applicable"]) == (window["passed"], window["passed"] + window["failed"])
    failing = cli("rollouts", "--rubric", retired, "--outcome", "fail", "--steps", steps, "--json").json
    assert len(failing) == window["failed"] > 0
    assert failing[-1]["id"] == why["still_failing"][0]
    shown = cli("show", failing[-1]["id"]).out
    assert "[assistant]" in shown and any(line.split()[:3] == [retired, "1", "fail"] for line in shown.splitlines())


def test_stats_as_text(simulated, cli):
    assert "rollouts     960 (960 with a reward)" in cli("stats").out
    assert len(cli("stats", "--by", "step").out.splitlines()) == 32


@pytest.mark.real_database
def test_reports_leave_a_ledger_as_it_was(simulated, cli):
    before = snapshot(simulated)
    assert [cli(command).status for command in (*FIELDS, "stats", "replay", "verify")] == [0] * 9
    assert snapshot(simulated) == before


def test_sql_prints_any_value_as_json(simulated, cli):
    query = "SELECT count(*) AS n, sum(step) AS n, 1.5 AS d, 'nan'::DOUBLE AS x, DATE '2030-01-02' AS t FROM steps"
    assert cli("sql", query, "--json").json == [{"n": 30, "n-2": 465, "d": 1.5, "x": None, "t": "2030-01-02"}]
    assert cli("sql", "SELECT max(time) < now() AS past, now() FROM events", "--json").json[0]["past"]
    assert "pass_rates" in cli("sql", "SHOW TABLES").out


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM verdicts",
        "SELECT 1; DROP VIEW verdicts",
        "COPY (SELECT 1) TO '{folder}/out.csv'",
        "ATTACH '{folder}/new.duckdb'",
        "FROM glob('{folder}/*')",
        "SELEC 1",
        "SELECT 'infinity'::TIMESTAMP",
        "",
    ],
)
def test_sql_only_reads_the_ledger(simulated, cli, query):
    before = snapshot(simulated)
    assert cli("sql", query.format(folder=simulated)).status == 2
    assert snapshot(simulated) == before


def test_text_from_users_and_models_stays_text(folder, cli):
    name, hostile = "it's/a $run", "[/bold] \x1b[2J'; DROP TABLE runs; -- $id"
    with Ledger.open(folder) as ledger:
        rollout = Rollout(id=hostile, task=hostile, messages=[{"role": "user", "content": hostile}])
        ledger.run(name).record([rollout], [Verdict(rollout=hostile, rubric=hostile, outcome=False, reason=hostile)])
    for command in (["rubrics"], ["show", hostile], ["why", hostile], ["rollouts", "--task", hostile]):
        out = cli(*command, "--run", name).out
        assert "[/bold] \\x1b[2J" in out and "\x1b" not in out
    assert cli("rubrics", "--json").json[0]["id"] == hostile


def test_help_imports_nothing_heavy():
    script = "import sys, rubricdb.cli.main; print({'duckdb', 'pyarrow', 'numpy', 'torch'} & set(sys.modules))"
    assert run(sys.executable, "-c", script).stdout.strip() == "set()"


INTERRUPTED_IN_A_QUERY = """
import os, signal, threading
from rubricdb.cli.main import main
from rubricdb.ledger.projections.database import Database

def sandboxed(self, ask, original=Database.sandboxed):
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    return original(self, ask)

Database.sandboxed = sandboxed
main(["sql", "SELECT count(*) FROM range(1000000000000000)"])
"""


def test_ctrl_c_ends_a_query_with_no_traceback(simulated):
    assert run(sys.executable, "-c", INTERRUPTED_IN_A_QUERY, status=-signal.SIGINT, timeout=120).stderr == ""


def test_a_reader_that_stops_early_gets_no_traceback(simulated):
    with subprocess.Popen([*COMMAND, "rollouts", "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("which", [0, 70, -1])
def test_one_flipped_bit_makes_verify_exit_1_and_name_the_file(simulated, cli, which):
    assert cli("verify", "--json").json["commits"] == len(commit_files(simulated))
    path = commit_files(simulated)[which]
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 4
    path.write_bytes(data)
    text, as_json, replay = cli("verify"), cli("verify", "--json"), cli("replay")
    assert (text.status, as_json.status, as_json.json["ok"], replay.status) == (1, 1, False, 1)
    assert str(path) in text.out and str(path) in replay.err
    assert len(as_json.json["problems"]) == 1


def test_replay_names_the_step_at_which_a_changed_lifecycle_differs(simulated, cli, monkeypatch):
    def stricter(outcomes, skill, settings, unguided):
        return review(outcomes, skill, settings.model_copy(update={"retire_at": 2.0}))

    first = next(row for row in cli("history", "--json").json if row["action"] == "retire")
    assert cli("replay", "--json").json["mismatches"] == []
    monkeypatch.setattr("rubricdb.ledger.rules.lifecycles.review.review", stricter)
    result = cli("replay")
    assert result.status == 1
    assert f"step {first['step']}: rubric decided {first['subject']}: recorded {{'cause': 'mastered'" in result.out
    assert result.out.endswith(f"the first at step {first['step']}.\n")


def test_replay_finds_a_changed_advantage_and_a_decision_that_was_never_recorded(simulated, cli, monkeypatch):
    monkeypatch.setattr(advantages, "standardise", lambda values, *_: [0.0] * len(values))
    monkeypatch.setattr(lifecycle.Arise, "closes_window", lambda self, step: step % 5 == 0 or step == 7)
    mismatches = cli("replay", "--json").json["mismatches"]
    assert (mismatches[0]["step"], mismatches[0]["type"]) == (1, "advantages_assigned")
    assert any(one["step"] == 7 and one["type"] == "rubric_decided" and not one["recorded"] for one in mismatches)


def test_simulate_goes_on_with_the_settings_that_it_had(simulated, cli, tmp_path):
    other = ("--ledger", tmp_path / "other")
    cli("simulate", *SMALL_SIMULATION, "--steps", 12, *other)
    assert cli("simulate", "--steps", 30, "--json", *other).json["step"] == 30
    assert cli("history", "--json", *other).json == cli("history", "--json").json


def test_simulate_may_change_its_recipe_and_its_tasks(simulated, cli):
    assert cli("simulate", "--steps", 32, "--recipe", "grpo", "--tasks", 20, "--set", "gate=equal-rewards").status == 0
    assert cli("simulate", "--steps", 40, "--recipe", "arise").status == 0
    assert Counter(row["step"] for row in cli("history", "--kind", "gate", "--json").json) == {31: 8, 32: 8}
    assert cli("replay").status == 0


@pytest.mark.slow
@pytest.mark.one_core
def test_the_simulated_policy_learns_from_its_advantages_and_not_otherwise(cli):
    def gain(run):
        rates = "SELECT arg_max(pass_rate, step) - arg_min(pass_rate, step) AS gain FROM pass_rates WHERE run = '{}'"
        return cli("sql", f"SELECT avg(gain) AS gain FROM ({rates.format(run)} GROUP BY rubric)", "--json").json[0][
            "gain"
        ]

    common = ("--batch", 16, "--tasks", 60, "--steps", 30, "--set", "lifecycle.every=5", "--set", "guidance=none")
    common += ("--set", "lifecycle.retire_at=1", "--set", "lifecycle.max_pairs=8")
    cli("simulate", *common, "--run", "taught")
    cli("simulate", *common, "--run", "untaught", "--set", "advantage=outcome")
    assert gain("taught") > gain("untaught") + 0.2


def test_a_simulated_run_adds_keeps_activates_hides_and_retires(simulated, cli):
    seen = Counter(row["action"] for row in cli("history", "--run", "simulated", "--json").json)
    assert all(seen[action] for action in ("add", "keep", "activate", "hide", "retire"))
