"""Folders of Harbor tasks, read as task sets."""

import shutil

import pytest

from rubricdb.importers import read_tasks
from rubricdb.schemas import BadInput

from support.harbor_tasks import write_task

TOML = """
[metadata]
category = "files"
solution_explanation = "Just touch it."
[environment]
storage_mb = 100
gpus = 0
"""


def test_a_task_holds_its_instruction_and_labels_and_is_the_same_wherever_it_lies(tmp_path):
    instruction = "\ufeff<!-- harbor-canary GUID 123 -->\r\n\r\nMake it.\r\n"
    write_task(tmp_path / "set/a", toml=TOML, files={"instruction.md": instruction})
    write_task(tmp_path / "set/downloaded/b")
    found = read_tasks(tmp_path / "set", map={"types": "metadata.category"})
    assert {id_: (task.prompt, task.types) for id_, task in found.tasks.items()} == {
        "a": ("Make it.", ["files"]),
        "b": ("Make /app/done.", []),
    }
    recorded = found.tasks["a"].model_dump_json()
    assert not any(text in recorded for text in (str(tmp_path), "touch", "reward.txt"))
    shutil.move(tmp_path / "set/a", tmp_path / "a")
    assert read_tasks(tmp_path / "a", map={"types": "metadata.category"}).tasks == {"a": found.tasks["a"]}


def test_the_command_shows_them_and_names_what_it_left_out(cli, tmp_path):
    write_task(tmp_path / "set/a", toml=TOML)
    (tmp_path / "set/notes").mkdir()
    (tmp_path / "set/again").symlink_to(tmp_path / "set")
    result = cli("tasks", tmp_path / "set", "--json")
    assert (result.json["tasks"], result.json["first"]["id"]) == (1, "a")
    assert "environment.storage_mb" in result.json["unread"] and "environment.gpus" not in result.json["unread"]
    assert "notes has no task.toml" in result.err


FAULTS = {
    "no instruction": (lambda task: (task / "instruction.md").unlink(), "no file .*instruction.md"),
    "no task.toml": (lambda task: (task / "task.toml").unlink(), "no file .*task.toml"),
    "no tests": (lambda task: (task / "tests/test.sh").unlink(), "has no tests/test.sh"),
    "a blank instruction": (lambda task: (task / "instruction.md").write_text("\n"), "instruction.md is empty"),
    "a bad limit": (lambda task: write_task(task, toml="[verifier]\ntimeout_sec = 0"), "verifier.timeout_sec"),
    "steps": (lambda task: write_task(task, toml="[[steps]]\nname = 'one'"), "several steps"),
    "one name twice": (lambda task: write_task(task.parent / "more/a"), "have the same name"),
    "no tasks": (shutil.rmtree, "no Harbor task in it"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_folder_is_named(tmp_path, fault):
    spoil, message = FAULTS[fault]
    spoil(write_task(tmp_path / "a"))
    with pytest.raises(BadInput, match=message):
        read_tasks(tmp_path)


def test_all_faulty_folders_are_named_at_once(tmp_path):
    write_task(tmp_path / "a", toml="[")
    write_task(tmp_path / "b")
    write_task(tmp_path / "c", toml="[[steps]]")
    with pytest.raises(BadInput, match=r'(?s)2 of 3 tasks.*not valid TOML.*several steps.*exclude = \["a", "c"\]'):
        read_tasks(tmp_path)
