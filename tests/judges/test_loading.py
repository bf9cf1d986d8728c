"""Configs in one process each get the modules that are beside them."""

import sys

import pytest

from rubricdb.ledger import allow_import
from rubricdb.ledger.orchestrator.user_code import import_own_parts
from rubricdb.ledger.rules.parts import ALLOWED, Parts
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.plugins.loading import load_object
from rubricdb.schemas import BadInput
from rubricdb.trainers.config import read_judge

VALUE = "VALUE = {value!r}"
LAYOUTS = {
    "a module": ("checks", {"checks.py": VALUE}),
    "a helper beside it": ("checks", {"checks.py": "from helper import VALUE", "helper.py": VALUE}),
    "a package": ("checks.inner", {"checks/__init__.py": VALUE, "checks/inner.py": "from . import VALUE"}),
    "a package with no __init__": ("checks.inner", {"checks/inner.py": VALUE}),
}


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("checks", "checks.inner", "helper"):
        sys.modules.pop(name, None)
    ALLOWED.pop("checks:Own", None)


def write(folder, files, value=None):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.format(value=value))
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_folder_has_its_own_module_and_keeps_it(tmp_path, layout):
    module, files = LAYOUTS[layout]
    folders = [write(tmp_path / name, files, [name]) for name in "ab"]
    a, b, a_again, b_again = (load_object(f"{module}:VALUE", "env", folder) for folder in folders * 2)
    assert (a, b) == (["a"], ["b"])
    assert a_again is a and b_again is b


def test_two_configs_judge_with_their_own_checks(tmp_path):
    files = {
        "checks.py": "def check(): return {value}",
        "config.toml": 'run = "r"\njudges.code.function = "checks:check"',
    }
    configs = [write(tmp_path / str(value), files, value) / "config.toml" for value in (True, False)]
    judges = [read_judge(config, [], None)[2] for config in configs]
    assert [judge.function() for judge in judges] == [True, False]
    assert {judge.function.__module__ for judge in judges} == {"checks"}  # It is part of the fingerprint.


def test_a_module_that_a_config_lacks_is_not_taken_from_another(tmp_path):
    files = {"checks.py": "def check():\n import helper\n return helper.VALUE", "helper.py": VALUE}
    check = load_object("checks:check", "judge", write(tmp_path / "a", files, 1))
    with pytest.raises(BadInput, match="cannot import 'checks'"):
        load_object("checks:check", "judge", tmp_path / "b")
    assert check() == 1


def test_a_file_beside_a_config_does_not_replace_a_loaded_library(tmp_path):
    folder = write(tmp_path, {"checks.py": "import json, pytest", "json.py": "", "pytest.py": ""})
    assert load_object("checks:pytest", "judge", folder) is pytest
    assert hasattr(load_object("checks:json", "judge", folder), "loads")


def test_own_parts_come_from_their_folder_or_from_an_allowed_one(tmp_path):
    files = {"checks.py": "from rubricdb.ledger.rules import Gate\nclass Own(Gate): value = {value}"}
    settings = resolve_settings({"gate": "checks:Own"})
    for value in (1, 2):
        import_own_parts(settings, write(tmp_path / str(value), files, value))
        assert Parts(settings).gate.value == value
    allow_import("checks:Own", tmp_path / "1")
    import_own_parts(settings, tmp_path / "empty")
    assert Parts(settings).gate.value == 1
