"""What a release offered is still there. With RUBRICDB_TEST_PIN=1, what is new is pinned beside it."""

import json
import os
import sys
from itertools import groupby
from pathlib import Path

import pytest

from support import surface
from support.seeds import only_when_thorough
from support.tour import WITH_A_MODEL, WITHOUT_A_MODEL, tour


def claims(by_subject):
    return {(subject, claim) for subject, own in by_subject.items() for claim in ("", *own)}


def assert_pinned(name, today):
    """`NAME.json` is the release's, and is never rewritten. What came later is in `NAME.added.json`."""
    folder = Path(__file__).with_name("snapshots")
    released = claims(json.loads((folder / f"{name}.json").read_text("utf-8")))
    additions = folder / f"{name}.added.json"
    pinned = released | (claims(json.loads(additions.read_text("utf-8"))) if additions.exists() else set())
    assert sorted(pinned - claims(today)) == [], "programs that were written against these would break"
    unpinned = sorted(claims(today) - pinned)
    if unpinned and os.environ.get("RUBRICDB_TEST_PIN"):
        write_claims(additions, claims(today) - released)
    else:
        assert unpinned == [], "these are new: pin them with RUBRICDB_TEST_PIN=1"


def write_claims(file, new):
    lines = [
        f"{json.dumps(subject)}: {json.dumps([claim for _, claim in own if claim])}"
        for subject, own in groupby(sorted(new), key=lambda pair: pair[0])
    ]
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.mark.parametrize("describe", [surface.python_api, surface.flags, surface.settings])
def test_names_and_arguments(describe):
    assert_pinned(describe.__name__, describe())


def test_tables_and_views(ledger):
    assert_pinned("sql", surface.sql_columns(ledger))


def test_the_tours_take_in_every_command():
    toured = [f"rubricdb {line} " for line in (*WITHOUT_A_MODEL, *WITH_A_MODEL)]
    left_out = [name for name in surface.flags() if not any(line.startswith(f"{name} ") for line in toured)]
    assert left_out == ["rubricdb dashboard"]


def fields_of(printed):
    return {line: surface.json_fields(value) for line, value in printed.items()}


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize(
    ("name", "lines", "location"),
    [
        ("json", WITHOUT_A_MODEL, "files"),
        ("json", WITHOUT_A_MODEL, "topic"),
        pytest.param("json", WITHOUT_A_MODEL, "bucket", marks=only_when_thorough),
        ("json_of_training", WITH_A_MODEL, "files"),
        pytest.param("json_of_training", WITH_A_MODEL, "topic", marks=only_when_thorough),
        ("json_of_training", WITH_A_MODEL, "bucket"),
    ],
    indirect=["location"],
)
def test_json_fields_are_the_same_on_every_log(cli, location, here, request, name, lines):
    if lines is WITH_A_MODEL:
        request.getfixturevalue("config")
    printed = tour(cli, lines, here, "--ledger", location)
    assert_pinned(name, fields_of(printed))
    assert printed[lines[-1]]["matches" if lines is WITH_A_MODEL else "ok"]
    assert not (here / "ledger").exists() or location == str(here / "ledger")
