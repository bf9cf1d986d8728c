import csv
import json
from itertools import product
from random import Random

import numpy as np
import pytest

from rubricdb.ledger.audit.correction import Strata, Stratum
from rubricdb.schemas import Rollout, Verdict

# A judge's sensitivity and specificity, and whether half the labels come from each of its outcomes.
DESIGNS = [((0.875, 0.875), False), ((0.95, 0.8), True), ((0.99, 0.99), True), ((1.0, 0.0), False)]


def coverage(rate, labels, judge, is_halved, trials=1000, rollouts=2000):
    """The share of simulated runs whose interval holds the true rate."""
    sensitivity, specificity = judge
    random = np.random.RandomState([round(1000 * value) for value in (rate, *judge, labels, is_halved)])
    cells = np.outer([rate, 1 - rate], [1, 1]) * [[sensitivity, 1 - sensitivity], [1 - specificity, specificity]]
    held = 0
    for found, missed, let_through, caught in random.multinomial(rollouts, cells.ravel(), trials).tolist():
        passed = found + let_through
        failed = missed + caught
        on_fails = min(labels // 2, failed) if is_halved else random.hypergeometric(failed, passed, labels)
        on_passes = labels - on_fails
        strata = Strata(
            Stratum(passed, on_passes, random.hypergeometric(found, let_through, on_passes) if on_passes else 0),
            Stratum(failed, on_fails, random.hypergeometric(missed, caught, on_fails) if on_fails else 0),
        )
        _, low, high = strata.corrected()
        assert low is not None and high is not None
        held += low <= rate <= high
    return held / trials


def test_the_interval_holds_the_truth():
    settings = product([0.5, 0.88, 0.95], [20, 50, 200], DESIGNS)
    assert min(coverage(rate, labels, *design) for rate, labels, design in settings) >= 0.93


def test_the_interval_is_as_narrow_as_the_labels_allow():
    rate, low, high = Strata(Stratum(1600, 100, 90), Stratum(400, 100, 20)).corrected()
    assert (rate, low, high) == pytest.approx((0.76, 0.70, 0.81), abs=0.01)
    _, low, _ = Strata(Stratum(1600, 10, 10), Stratum(400, 10, 5)).corrected()
    assert low == pytest.approx(0.72, abs=0.02)  # Labels that all agree do not widen it.


def record(run, cases, rubric="a", judge="llm", step=1, version=None):
    """`cases` counts rollouts by the judge's outcome and a person's, or None."""
    pairs = [pair for pair, count in cases.items() for _ in range(count)]
    ids = [f"{step}-{number}" for number in range(len(pairs))]
    about = {"rubric": rubric, "version": version}
    verdicts = [
        Verdict(rollout=id_, judge=name, outcome=outcome, **about)
        for id_, pair in zip(ids, pairs, strict=True)
        for name, outcome in zip((judge, "human"), pair, strict=True)
        if outcome is not None
    ]
    run.record([Rollout(id=id_, task=id_, step=step) for id_ in ids], verdicts)
    run.flush()


def figures(row):
    return [row[name] for name in ("labels", "sensitivity", "specificity", "judged_rate", "rate")]


T, F = True, False
EDGES = {
    "both": (
        {(T, T): 9, (T, F): 1, (T, None): 70, (F, T): 2, (F, F): 8, (F, None): 10},
        [20, 72 / 76, 2 / 3, 0.8, 0.76],
    ),
    "no labels": ({(T, None): 3, (F, None): 1}, [0, None, None, 0.75, None]),
    "none on its fails": ({(T, T): 3, (F, None): 1}, [3, None, None, 0.75, None]),
    "it passed everything": ({(T, T): 3, (T, F): 1, (T, None): 4}, [4, 1, 0, 1, 0.75]),
    "all labelled": ({(T, T): 6, (T, F): 1, (F, F): 3}, [10, 1, 0.75, 0.7, 0.6]),
    "all pass": ({(T, T): 50}, [50, 1, None, 1, 1]),
    "all fail": ({(T, F): 5, (F, F): 5}, [10, None, 0.5, 0.5, 0]),
    "only errors": ({("error", T): 2, ("not_applicable", F): 1}, [0, None, None, None, None]),
}


@pytest.mark.parametrize("case", EDGES)
def test_the_figures(ledger, cli, case):
    cases, expected = EDGES[case]
    record(ledger.run("logged"), cases)
    (row,) = cli("calibrate", "--json").json
    assert figures(row) == pytest.approx(expected)
    assert row["rate"] is None or row["low"] <= row["rate"] <= row["high"]
    assert (row["low"] is None) == (row["labels"] == 0)
    assert all(note in cli("calibrate", "a").out for note in row["notes"])
    assert bool(row["notes"]) == (case not in ("both", "all labelled", "all fail"))


def test_the_majority_labels_and_what_is_distrusted_is_left_out(ledger):
    run = ledger.run("logged")
    record(run, {(T, None): 2, ("error", None): 1})
    record(run, {(T, F): 4}, step=2)
    run.distrust_judge("llm", (2, 2), reason="Broken.")
    opinions = [("1-0", "a", T), ("1-0", "b", T), ("1-0", "c", F), ("1-1", "a", F), ("1-1", "b", T)]
    given = [{"rollout": id_, "judge": f"human:{name}", "outcome": outcome} for id_, name, outcome in opinions]
    run.record(verdicts=[Verdict(rubric="a", second_opinion=True, **one) for one in given])
    (row,) = run.calibrate()
    assert (row["labels"], row["rate"]) == (2, 1)
    assert row["left_out"] == {"distrusted": 4, "errors": 1, "not_applicable": 0}
    assert any("disagree on 2 labels" in note for note in row["notes"])


def test_labels_reach_a_newer_wording_only_when_asked(ledger, cli):
    run = ledger.run("logged")
    record(run, {(T, T): 3, (F, F): 1}, version=1)
    record(run, {(T, None): 4}, version=2)
    old, new = run.calibrate("a")
    assert (old["labels"], new["labels"], "--older-labels" in new["notes"][0]) == (4, 0, True)
    assert figures(cli("calibrate", "a", "--older-labels", "--json").json[1]) == [4, 1, 0, 1, 0.75]


def test_rubrics_of_one_task_are_pooled_unless_named(ledger):
    run = ledger.run("logged")
    record(run, {(T, T): 2}, rubric="shared")
    run.record(verdicts=[Verdict(rollout="1-0", rubric="own", judge="llm", outcome="pass")])
    assert [row["rubric"] for row in run.calibrate()] == ["own", "shared"]
    run.record(verdicts=[Verdict(rollout="1-1", rubric="other", judge="llm", outcome="fail")])
    rows = [(row["rubric"], row["version"], row["judged_rate"]) for row in run.calibrate()]
    assert rows == [(None, None, 0.5), ("shared", 1, 1)]
    assert [row["rubric"] for row in run.calibrate("own")] == ["own"]


def test_a_sheet_is_balanced_and_blind_and_imports_half_filled(ledger, cli, tmp_path):
    run = ledger.run("logged")
    record(run, {(T, None): 30, (F, None): 6, (F, F): 1}, rubric="=a")
    path = tmp_path / "labels.csv"
    assert cli("calibrate", "=a", "--sample", 10, "--to", path, "--json").json["rows"] == 10
    rows = list(csv.DictReader(path.read_text().splitlines()))
    passed = [int(row["rollout"][2:]) < 30 for row in rows]
    assert sum(passed) == 5 and sorted(passed) not in (passed, passed[::-1])
    assert {(row["rubric"], row["outcome"]) for row in rows} == {("'=a", "")}
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"outcome": "pass" if number < 7 else ""} for number, row in enumerate(rows))
    imported = cli("import", path, "--run", "logged", "--json")
    assert (imported.json["added"], "the outcome is blank" in imported.err) == (7, True)
    assert run.calibrate()[0]["labels"] == 8
    assert "may hold labels" in cli("calibrate", "--sample", 10, "--to", path).err
    assert run.sample_to_label(tmp_path / "rest.xlsx", 99)["rows"] == 29
    assert cli("import", tmp_path / "rest.xlsx", "--run", "logged", "--json").json["added"] == 0


def test_bad_input(ledger, cli):
    for judge in ("llm", "second"):
        record(ledger.run("logged"), {(T, T): 1}, judge=judge)
    for arguments, message in [
        ("b", "no rubric 'b'"),
        ("--judge lm", "no judge 'lm'"),
        ("--judge human", "is a person"),
        ("--sample 5", "go together"),
        ("--sample 0 --to x.csv", "1 or more"),
        ("--sample 5 --to x.txt", "the ending"),
        ("--sample 5 --to x.csv", "--judge: llm, second"),
        ("--sample 5 --to x.csv --judge llm", "has a label already"),
    ]:
        result = cli("calibrate", *arguments.split())
        assert (result.status, message in result.err) == (2, True), arguments


@pytest.mark.parametrize("name", ["devai-metagpt", "devai-openhands"])
def test_a_tenth_of_devais_labels_brackets_the_rate_of_all(cli, public_data, tmp_path, name):
    with (public_data / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    labels = [row for row in rows if row["judge"].startswith("human")]
    truth = sum(row["outcome"] == "True" for row in labels) / len(labels)
    kept = [row for row in rows if not row["judge"].startswith("human")] + Random(0).sample(labels, len(labels) // 10)
    (tmp_path / "tenth.json").write_text(json.dumps(kept))
    cli("import", tmp_path / "tenth.json")
    (row,) = cli("calibrate", "--json").json
    assert (row["rubric"], row["labels"]) == (None, 36)
    assert row["low"] <= truth <= row["high"] < row["low"] + 0.35
