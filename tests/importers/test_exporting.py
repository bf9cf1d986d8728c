import csv
import json

import pyarrow.parquet as pq
import pytest

from rubricdb.importers import import_files
from rubricdb.ledger import Ledger
from rubricdb.schemas import BadInput, Rollout, Rubric, Task, Verdict

from support.acting import Adviser, each, said, steps
from support.logs import LOGS, write

ODD = ["=1+1", "'=1+1", "+1", "-x", "@SUM(A1)", "007", "7", "Total", 'a,"b";\nc', "'plain", "\uff1dA1", "NaN"]
REWARDS = [-1.0, 1.234, 1e-9, None, 1234.0, 0.1 + 0.2]


@pytest.fixture
def run(ledger):
    run = ledger.run("exp")
    run.record(
        [
            Rollout(id=id_, task=ODD[n % 3], step=n * 500, split="train" if n else "eval", reward=REWARDS[n % 6])
            for n, id_ in enumerate(ODD)
        ],
        [
            *(Verdict(rollout="7", rubric=id_, outcome="pass", reason=" =cmd()", judge="-j") for id_ in ODD),
            *(Verdict(rollout=id_, rubric="x", version=1, outcome="fail", score=0.125) for id_ in ODD[:5]),
            Verdict(rollout="+1", rubric="x", version=2, outcome="not_applicable"),
            Verdict(rollout="+1", rubric="x", version=1, outcome="pass", judge="human:kim"),
            Verdict(rollout="007", rubric="x", version=1, outcome="error", cause="HTTP 503"),
            Verdict(rollout="NaN", rubric="x", version=1, outcome="pass", judge="broken"),
        ],
        tasks=[Task(id=ODD[0], types=["a", "=b"]), Task(id=ODD[1], types=["-c"])],
        rubrics=[Rubric(id="x", criterion="=Old", weight=-2), Rubric(id="x", version=2, criterion="New")],
    )
    run.distrust_judge("broken", reason="It was down.")
    return run


def figures(run):
    counts = [{name: row[name] for name in row if name != "capability"} for row in run.rubrics()]
    rollouts = [
        (row["id"], row["task"], row["reward"]) for split in ("train", "eval") for row in run.rollouts(split=split)
    ]
    by_type = [(row["task_type"], row["rollouts"]) for row in run.stats_by("task_type")]
    return counts, run.pass_rates().drop("run").rows(), rollouts, by_type


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_an_export_imports_to_the_same_figures(ledger, run, tmp_path, ending):
    assert run.export(tmp_path / f"copy.{ending}")["rows"] == 24
    import_files(ledger, [tmp_path / f"copy.{ending}"])
    assert figures(ledger.run("copy")) == figures(run)
    assert import_files(ledger, [tmp_path / f"copy.{ending}"], run="exp")["added"] == 0


def test_an_export_is_the_same_in_shares_and_may_be_empty(run, tmp_path, monkeypatch):
    run.export(tmp_path / "whole.csv")
    monkeypatch.setattr("rubricdb.ledger.reports.export_rows._VERDICTS_AT_ONCE", 5)
    run.export(tmp_path / "shares.csv")
    assert (tmp_path / "shares.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert run.export(tmp_path / "none.parquet", steps=(2, 3))["rows"] == 0


def rubric_scores(run):
    by_tag = [(row["tag"], row["rubric_scores"]) for row in run.stats_by("tag")]
    return run.stats()["rubric_scores"], by_tag


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_an_export_imports_to_the_same_rubric_scores(ledger, tmp_path, ending):
    run = ledger.run("exp")
    outcomes = {"a": "pass fail pass fail", "b": "fail pass not_applicable pass", "c": "error pass"}
    rubrics = [
        Rubric(id="gives", task="=t", weight=7, tags=["axis:accuracy", "=level"]),
        Rubric(id="harms", task="=t", weight=-2.125, tags=['["x"]']),
        Rubric(id="gives", version=2, task="=t", weight=5, tags=["axis:accuracy"]),
        Rubric(id="shared", weight=100),
    ]
    run.record(
        [Rollout(id=id_, task="=t") for id_ in outcomes],
        [
            Verdict(rollout=id_, rubric=rubric.id, version=rubric.version, outcome=outcome)
            for id_, words in outcomes.items()
            for rubric, outcome in zip(rubrics, words.split(), strict=False)
        ],
        rubrics=rubrics,
    )
    run.export(tmp_path / f"copy.{ending}")
    import_files(ledger, [tmp_path / f"copy.{ending}"])
    whole, by_tag = rubric_scores(ledger.run("copy"))
    assert whole == {"rollouts": 2, "mean_share": 0.75, "all_passed": 0.5, "weighted": 0.575}
    assert (whole, by_tag) == rubric_scores(run)
    assert {tag for tag, _ in by_tag} == {"axis:accuracy", "=level", '["x"]', None}


def test_what_a_reflector_proposed_counts_in_no_rubric_score_after_an_export(ledger, tmp_path):
    given = {
        "tasks": [{"id": "t", "prompt": "Why?", "rubrics": ["Is right."]}],
        "policy": each(lambda request: said("Because.")),
        "judge": lambda rollout, rubric: rubric.id == "1",
        "reflector": Adviser(contrast=lambda request: [{"id": "cites", "criterion": "Cites."}]),
    }
    steps(ledger.drive("exp", recipe="rler", settings={"rollout.batch": 1}, **given), 1)
    run = ledger.run("exp")
    run.export(tmp_path / "copy.parquet")
    import_files(ledger, [tmp_path / "copy.parquet"])
    assert [row["id"] for row in ledger.run("copy").rubrics()] == ["t/1", "t/cites"]
    assert rubric_scores(ledger.run("copy")) == rubric_scores(run) and rubric_scores(run)[0]["all_passed"] == 1


def test_healthbench_keeps_its_figures_by_tag_through_an_export(ledger, tmp_path):
    write(tmp_path / "health", LOGS["healthbench"])
    import_files(ledger, [tmp_path / "health"])
    ledger.run("health").export(tmp_path / "copy.csv")
    import_files(ledger, [tmp_path / "copy.csv"])
    by_tag = ledger.run("copy").stats_by("tag")
    assert by_tag[0]["tag"] and by_tag == ledger.run("health").stats_by("tag")


def test_a_simulated_run_imports_to_the_same_pass_rates(simulated, tmp_path):
    with Ledger.open(simulated) as ledger:
        ledger.run().export(tmp_path / "copy.parquet")
        import_files(ledger, [tmp_path / "copy.parquet"])
        old, new = (ledger.run(name) for name in ("simulated", "copy"))
        assert len(old.pass_rates()) > 10 and new.pass_rates().drop("run").equals(old.pass_rates().drop("run"))
        assert new.stats()["mean_reward"] == old.stats()["mean_reward"]


@pytest.mark.parametrize("rollouts", [False, True])
def test_no_text_in_a_csv_starts_like_a_formula(run, tmp_path, rollouts):
    run.export(tmp_path / "out.csv", rollouts=rollouts)
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    texts = {cell for row in rows for name, cell in row.items() if name not in ("reward", "weight")}
    assert "'=1+1" in texts and not [cell for cell in texts if cell.lstrip()[:1] in tuple("=+-@\uff1d")]
    assert "-1" in {row["reward"] for row in rows}


def test_rollouts_are_exported_with_their_transcripts(ledger, cli, tmp_path):
    messages = [{"role": "user", "content": "Hi\u2028there"}]
    ledger.run("exp").record([Rollout(id=n, task="t", step=n, messages=messages) for n in (1, 2)])
    ledger.flush()
    assert cli("export", tmp_path / "out.jsonl", "--rollouts", "--steps", 2, "--json").json["rows"] == 1
    (row,) = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (row["rollout"], row["messages"]) == ("2", messages)


def test_rollouts_are_written_in_batches_by_bytes_whatever_their_commits(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr("rubricdb.ledger.export.table._BATCH_BYTES", 25_000)
    run = ledger.run("exp")
    run.record([Rollout(id=n, task="t", messages=[{"role": "user", "content": "x" * 10_000}]) for n in range(6)])
    for n in range(6, 10):
        ledger.flush()
        run.record([Rollout(id=n, task="t")])
    run.export(tmp_path / "out.parquet", rollouts=True)
    file = pq.ParquetFile(tmp_path / "out.parquet")
    assert [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)] == [2, 2, 2, 4]
    assert file.read()["rollout"].to_pylist() == list(map(str, range(10)))


def test_an_export_overwrites_nothing_unasked(run, tmp_path):
    (tmp_path / "mine.csv").write_text("my labels")
    with pytest.raises(BadInput, match="Pass --force"):
        run.export(tmp_path / "mine.csv")
    assert (tmp_path / "mine.csv").read_text() == "my labels" and not list(tmp_path.glob(".tmp-*"))
    assert run.export(tmp_path / "mine.csv", force=True) == run.export(tmp_path / "mine.csv")
    with pytest.raises(BadInput, match=r"Use \.parquet, \.jsonl, \.csv"):
        run.export(tmp_path / "mine.txt")
