"""Each report's real rows against its declared type, so that the two cannot drift apart."""

from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

import pytest

from rubricdb.ledger import Ledger, copy, verify

from support import toy


def fits(value, kind):
    """Strictly: a key that the type lacks does not fit, nor a bool for an int."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        fields = get_type_hints(kind)
        has_keys = type(value) is dict and kind.__required_keys__ <= value.keys() <= fields.keys()
        return has_keys and all(fits(item, fields[name]) for name, item in value.items())
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is dict:
        return type(value) is dict and all(map(fits, value.items(), [tuple[arguments]] * len(value)))
    if origin in (list, tuple):
        return type(value) is origin and all(map(fits, value, arguments * len(value)))
    return kind is Any or (isinstance(value, str) if kind is str else type(value) is kind)


def checked(report, *arguments, **named):
    result = report(*arguments, **named)
    assert fits(result, get_type_hints(report)["return"]), (report.__name__, result)
    return result


def test_a_wrong_row_does_not_fit(ledger):
    toy.train(toy.drive(ledger), 1)
    kind = get_type_hints(Ledger.runs)["return"]
    (row,) = checked(ledger.runs)
    wrong = [row | {"more": 1}, row | {"step": "1"}, row | {"branches": [{}]}, dict(list(row.items())[1:])]
    assert not any(fits([one], kind) for one in wrong)


@pytest.mark.parametrize("source", ["driven", "recorded"])
def test_reports_are_of_their_types(ledger, source):
    if source == "driven":
        driver = toy.drive(ledger, judge=lambda rollout: rollout.step > 2, eval_tasks=["Held out."])
        toy.train(driver, 6, checkpoint_at=[1, 5])
    else:
        rollouts = [{"id": f"{n}-0000-0", "task": "t", "step": n, "reward": n % 2} for n in range(1, 7)]
        verdicts = [{"rollout": one["id"], "rubric": "t/1", "outcome": True, "judge": "main"} for one in rollouts]
        ledger.run("toy").record(rollouts, verdicts, rubrics=[{"id": "t/1", "task": "t", "tags": ["tone"]}])
    run = ledger.run("toy")
    run.set_verdict("3-0000-0", run.rubrics()[0]["id"], "fail", reason="Wrong.", by="ann")
    filled = [
        *map(checked, [ledger.runs, run.stats, run.rubrics, run.rollouts, run.history, run.replay]),
        *(checked(run.stats_by, by) for by in ("step", "task_type", "policy", "tag")),
        *(checked(run.agreement_by, by, "main", "human") for by in ("rubric", "step")),
        checked(run.priorities, at_step=3),
        checked(run.agreement, "main", "human")["disagreements"],
        checked(run.calibrate),
        checked(run.show, "3-0000-0")["verdicts"],
        checked(run.what_if, {"lifecycle.every": 3, "lifecycle.min_applicable": 1})["decisions"],
        checked(ledger.diff, "1-3", "4-6", run="toy")["rubrics"],
        checked(verify, ledger.location),
    ]
    if_driven = [
        checked(run.skills),
        checked(run.audit),
        checked(run.what_if, {"lifecycle.every": 3})["differences"],
        checked(run.distrust_judge, "main", (3, 4), dry_run=True)["checkpoints"],
    ]
    expected = filled + if_driven if source == "driven" else filled
    assert [number for number, rows in enumerate(expected) if not rows] == [], "an empty report checks nothing"


def test_what_writes_returns_its_type(ledger, tmp_path):
    toy.train(toy.drive(ledger), 1)
    run = ledger.run("toy")
    assert checked(run.revise_rubric, "tidy", "Is neat.", reason="Clearer.")["changes"]
    assert checked(run.set_verdict, "1-0000-0", "tidy", "fail", reason="Wrong.")["before"]
    assert checked(run.rejudge, lambda: True, "second")["notes"]
    assert checked(run.grade, lambda: True)["verdicts"]
    assert checked(run.try_rubric, "tidy", lambda rubric: rubric.version > 2, "Is orderly.")["changed"]
    assert checked(run.discover, lambda: False, reflector=[{"criterion": "Is brief."}])
    run.distrust_judge("main", reason="Broken.")
    checked(run.trust_judge, "main", (1, 1), reason="Mended.")
    checked(run.export, tmp_path / "rows.csv")
    checked(run.export_dataset, tmp_path / "rows.jsonl", "kto")
    assert checked(run.tag, "first")["tags"]
    checked(run.export_pool, tmp_path / "pool.toml")
    assert checked(run.export_skills, tmp_path / "skills")["files"]
    assert checked(copy, ledger.location, tmp_path / "copy", redact="Done")["redacted"]
