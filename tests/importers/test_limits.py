import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.importers import read_tasks
from rubricdb.importers.files import limits, text
from rubricdb.importers.files.json_stream import JsonStream
from rubricdb.schemas import BadInput

from support.tables import table_rows

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=12,
)
OBJECTS = st.lists(st.dictionaries(st.text(max_size=3), VALUES, max_size=4), min_size=1, max_size=4)
SIZES = st.integers(1, 40)


def stream(content, size):
    return JsonStream((content[start : start + size] for start in range(0, len(content), size)), "f")


@given(OBJECTS, SIZES, st.sampled_from(["\n", "\r\n", "\r"]))
def test_json_lines_are_read_as_json_reads_them_wherever_a_chunk_ends(objects, size, line_end):
    records = list(stream(line_end.join(map(json.dumps, objects)), size).records())
    assert records == [(f"f, line {number}", one) for number, one in enumerate(objects, 1)]


@given(VALUES, st.lists(VALUES, max_size=4), SIZES, st.sampled_from([None, 1]))
def test_a_list_deep_in_a_document_is_found(before, items, size, indent):
    found = stream(json.dumps({"a": before, "b": {"c": before, "d": items}, "e": 1}, indent=indent), size)
    assert found.enter("b", "d") and [record.value for record in found.items()] == items


@given(OBJECTS, SIZES, st.floats(0, 1), st.sampled_from([None, 1]))
def test_a_document_that_is_cut_anywhere_is_refused(objects, size, share, indent):
    whole = json.dumps({"items": objects}, indent=indent)
    cut = whole[: 1 + int(share * (len(whole) - 2))]
    for read in (JsonStream.outline, lambda found: list(found.records())):
        with pytest.raises(BadInput, match=r"f, line \d+: this is not valid JSON"):
            read(stream(cut, size))


@given(st.text(min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_text_is_decoded_wherever_a_chunk_ends(monkeypatch, content, encoding):
    monkeypatch.setattr(text, "_CHUNK_BYTES", 21)
    content = "a header of plain text" + content.replace("\0", "")
    assert "".join(text.text_chunks(io.BytesIO(content.encode(encoding)), "f", encoding)) == content


def test_all_that_pythons_json_writes_is_read():
    values = {"nan": float("nan"), "low": float("-inf"), "large": 10**30, "whole": 1.0, "cut emoji": "x\ud83dy"}
    (record,) = stream(json.dumps(values), 3).records()
    assert repr(record.value) == repr(values)


def test_the_limit_on_nesting():
    def nested(levels):
        return stream('{"a":' * levels + "1" + "}" * levels, 2**20)

    assert list(nested(limits.MAX_NESTING).records())
    for levels in (limits.MAX_NESTING + 1, 100_000):
        with pytest.raises(BadInput, match=r"line 1: .*nested too deeply: the limit is 200"):
            list(nested(levels).records())


@pytest.mark.parametrize(
    "start", ['{"rollout": "r"}\n{"rollout": "', "rollout,rubric,outcome\nr,", 'rollout,rubric,outcome\nr,"\n']
)
def test_a_record_that_never_ends_is_refused_before_much_more_is_read(tmp_path, monkeypatch, start):
    monkeypatch.setattr(limits, "MAX_RECORD_CHARS", 2**20)
    monkeypatch.setattr("rubricdb.importers.table.grid.BLOCK_CHARACTERS", 2**16)
    # What lies further on is not text, and would give another message.
    filler = b"x\n" if start.endswith("\n") else b"xx"
    (tmp_path / "long").write_bytes(start.encode() + "é".encode() + filler * 2**21 + b"\xff")
    with pytest.raises(BadInput, match=r"long, line 2: .*too long: the limit for one \w+ is 1 MiB"):
        table_rows(tmp_path / "long")


@pytest.mark.parametrize(("members", "size", "limit"), [(1, 3 * 2**30, "2 GiB"), (9, 2**31 - 1, "16 GiB")])
def test_an_archive_is_refused_by_its_table_of_contents(tmp_path, members, size, limit):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as archive:
        for number in range(members):
            archive.writestr(f"sheet{number}.xml", "x")
            archive.filelist[-1].file_size = size
    with pytest.raises(BadInput, match=f"book.xlsx.* unpacks to .* the limit is {limit}"):
        table_rows(tmp_path / "book.xlsx")


def test_the_limit_on_a_file_that_is_held_in_memory(tmp_path):
    with (tmp_path / "tasks.jsonl").open("wb") as sparse:
        sparse.truncate(limits.MAX_WHOLE_BYTES + 1)
    with pytest.raises(BadInput, match="the limit is 256 MiB"):
        read_tasks(tmp_path / "tasks.jsonl")
