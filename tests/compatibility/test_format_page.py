"""docs/format.md is enough to read a ledger."""

import re
from collections import Counter

import pytest

from rubricdb.schemas.columns import COMMON_FIELDS, EVENT_TYPES, columns_of
from rubricdb.schemas.decisions import Decision

from support.frozen import expected_of, thawed
from support.processes import REPOSITORY, commit_files

PAGE = (REPOSITORY / "docs/format.md").read_text("utf-8")


@pytest.fixture
def read_ledger():
    (code,), names = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL), {}
    assert "import rubricdb" not in code and "from rubricdb" not in code
    exec(code, names)
    return names["read_ledger"]


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_its_reader_finds_the_head_and_every_event(read_ledger, folder, name):
    head, events = read_ledger(thawed(name, folder))
    expected = expected_of(name)
    assert (head, Counter(event["type"] for event in events)) == (
        expected["verify"]["head"],
        expected["answers"]["events"],
    )


def test_its_reader_joins_pieces_to_their_rows(read_ledger, folder):
    _, events = read_ledger(thawed("format-2", folder))
    _, first, second, verdict = (event for event in events if event["run"] == "pieces")
    assert (first["id"], first["token_ids"], first["logprobs"]) == ("r0", [5, 6], [0.0, -0.5])
    assert (second["id"], second["messages"].count("role"), verdict["raw"]) == ("r1", 2, "Yes.")


@pytest.mark.parametrize("problem", ["damaged", "missing", "out of place"])
def test_its_reader_refuses_damage(read_ledger, folder, problem):
    _, second, third, *_ = commit_files(thawed("format-1", folder))
    if problem == "missing":
        second.unlink()
    else:
        second.write_bytes(third.read_bytes() if problem == "out of place" else second.read_bytes() + b" ")
    with pytest.raises(ValueError, match=problem):
        read_ledger(folder)


def test_it_lists_every_field():
    for event_type in EVENT_TYPES:
        shared = Decision.model_fields if issubclass(event_type, Decision) else COMMON_FIELDS
        own = (column for column in columns_of(event_type, bulk=True) if column.name not in shared)
        fields = ", ".join(f"`{one.name}{'{}' * (one.kind == 'json')}{'*' * one.bulk}`" for one in own)
        assert f"| `{event_type.tag}` | `{event_type.table}` | {fields} |" in PAGE
