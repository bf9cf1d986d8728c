"""The invariants of docs/architecture.md, by number. Those that take a real kill are in tests/end_to_end."""

import os
import subprocess
import sys

import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.log.files import FileLog
from rubricdb.ledger.projections.state import RunState, rebuild_state
from rubricdb.schemas import BadInput, Episode, Verdict

from support import toy
from support.processes import commit_files, rubricdb

HOLDS_THE_DATABASE = """
import duckdb, sys
connection = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "reader")
before = connection.sql("SELECT count(*) FROM rollouts").fetchall()
print("holding", flush=True)
sys.stdin.readline()
assert connection.sql("SELECT count(*) FROM rollouts").fetchall() == before
"""


@pytest.mark.real_database
@pytest.mark.parametrize("holder", ["reader", "writer"])
def test_2_whoever_holds_the_database_blocks_neither_a_writer_nor_a_reader(simulated, cli, holder):
    command = [sys.executable, "-c", HOLDS_THE_DATABASE, simulated / "ledger.duckdb", holder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "holding\n"
        assert cli("simulate", "--steps", 31, "--json").json["step"] == 31
        assert cli("stats", "--json").json["rollouts"] == 31 * 32
    assert process.returncode == 0


def test_2_a_writer_in_mid_step_blocks_no_reader(ledger):
    next(toy.drive(ledger).batches(1))
    assert rubricdb("stats", timeout=120)["rollouts"] == 8


def test_3_state_kept_up_step_by_step_equals_state_rebuilt_from_the_log(ledger):
    given = {"reflector": [toy.PAIR | {"id": "other", "criterion": "Other."}], "settings": {"gate": "equal-rewards"}}
    toy.train(toy.drive(ledger, **given), 3, checkpoint_at=[1])
    driver = toy.drive(ledger, **given)
    for batch in driver.batches(7):
        ledger.run().record(
            verdicts=[Verdict(rollout=f"{batch.step}-0000-0", rubric="tidy", outcome=False, judge="human")]
        )
        ledger.flush()
        driver.finish_step()
        live = driver._lease.state
        assert live.finished_steps == batch.step
        assert live == rebuild_state(ledger._database, "toy", driver._lease.basis)
    assert len(live.pool.rubrics) == 2 and live.memories and live.attempts(7)


@pytest.mark.real_database
def test_4_replay_reads_each_commit_once_and_folds_each_row_a_bounded_number_of_times(tmp_path, monkeypatch):
    def cost(sessions):
        with Ledger.open(tmp_path / str(sessions)) as ledger, monkeypatch.context() as patch:
            patch.setattr(ledger._database, "publish", lambda: None)  # Until the ledger closes.
            for session in range(1, sessions + 1):
                toy.train(toy.drive(ledger), 2 * session + 1, checkpoint_at=[2 * session])
        with Ledger.open(ledger.folder) as ledger, monkeypatch.context() as patch:
            rows, apply = [], RunState.apply
            patch.setattr(RunState, "apply", lambda state, block: (rows.append(len(block.table)), apply(state, block)))
            assert ledger.run().replay()["mismatches"] == []
            assert ledger.runs()[0]["branch"] == sessions - 1
            assert ledger._database.log.store.bytes_read == sum(
                path.stat().st_size for path in commit_files(ledger.folder)
            )
        return sum(rows) / verify(ledger.folder)["events"]

    assert cost(2) < 2
    assert cost(8) < 2


@pytest.mark.parametrize(
    "answer", [lambda: 1 / 0, lambda: sys.exit(0), lambda: float("nan"), lambda: "Looks fine to me", lambda: 7]
)
def test_5_a_judges_failure_is_never_a_reward_a_pass_rate_or_a_retirement(ledger, answer):
    batches = toy.train(toy.drive(ledger, judge=answer, policy=lambda requests: [{"reward": 1}] * 8), 2)
    assert {sample.advantage for batch in batches for sample in batch} == {0}
    (rubric,) = ledger.run().rubrics()
    assert (rubric["status"], rubric["pass_rate"], rubric["errors"]) == ("active", None, 16)
    assert toy.actions(ledger.run()) == [(0, "add"), (2, "keep")]
    assert ledger.run().priorities() == []


@pytest.mark.real_database
def test_7_opening_and_why_read_no_commit_and_a_step_reads_only_its_own(folder):
    def wordy(requests):
        return [Episode(messages=[{"content": os.urandom(20_000).hex()}], reward=n % 2) for n in range(8)]

    with Ledger.open(folder) as ledger:
        toy.train(toy.drive(ledger, policy=wordy), 6, checkpoint_at=[6])
    assert sum(path.stat().st_size for path in commit_files(folder)) > 6 * 160_000
    with Ledger.open(folder) as ledger:
        run, log = ledger.run(), ledger._database.log
        toy.reports(run)
        assert log.store.bytes_read == 0
        assert not {"messages", "token_ids"} & set(ledger.sql("FROM rollouts LIMIT 0").columns)
        toy.train(toy.drive(ledger), 7)
        assert 0 < log.store.bytes_read < 160_000


def test_7_the_state_of_a_driver_holds_one_window(ledger):
    driver = toy.drive(ledger)
    toy.train(driver, 9)
    assert [step for step in range(1, 10) if driver._lease.state.attempts(step)] == [9]


SECRET = "sk-test-0123456789"


@pytest.mark.parametrize(
    "settings",
    [
        {"env.options.api_key": SECRET},
        {"env.options.headers": [{"Authorization": f"Bearer {SECRET}"}]},
        {"env.options.url": f"https://user:{SECRET}@example.com/v1"},
        {"env.options.url": f"https://example.com/v1?key={SECRET}"},
        {"hf_token": SECRET},
        {"env.options.OPENAI_KEY": SECRET},
        {"env.options.login": f"{SECRET}abcdef"},
    ],
)
def test_8_a_secret_in_the_settings_is_refused_and_not_repeated(ledger, settings):
    with pytest.raises(BadInput, match="environment variable") as caught:
        toy.drive(ledger, settings)
    assert SECRET not in str(caught.value)
    assert not ledger.folder.exists()


def test_8_a_variable_is_recorded_by_name_and_its_value_is_masked_where_it_is_echoed(ledger, monkeypatch):
    def policy(requests):
        echo = Episode(messages=[{"content": f"401: {SECRET}"}], reward=1)
        return [Episode(error=f"bad key {SECRET}"), *[echo] * 7]

    def judge():
        raise PermissionError(SECRET)

    monkeypatch.setenv("SHOP_KEY", SECRET)
    toy.train(
        toy.drive(ledger, {"env.options.api_key_env": "SHOP_KEY"}, policy=policy, judge=judge, reflector=[toy.PAIR]), 2
    )
    log = FileLog(ledger.folder, may_be_new=False)
    blocks = [block for n in range(1, log.catch_up() + 1) for block in log.read(n).blocks(n, bulk=True)]
    everything = repr([block.table.to_pylist() for block in blocks])
    assert "SHOP_KEY" in everything and "401: [secret]" in everything and SECRET not in everything
