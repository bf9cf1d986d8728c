"""What holds for every format."""

import json
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.importers.files.source import Source
from rubricdb.importers.formats import FORMATS
from rubricdb.schemas.errors import BadInput

from support import logs
from support.logs import CHAT, KEY, LOGS, TOOL, detected, read, write

ODD_VALUES = [None, True, -1, 10**400, float("nan"), float("inf"), "", "\ud800\0", "x" * 2000, [], [[]], {}, {"": {}}]
WITH_PUBLIC_LOGS = ["inspect", "harbor", "atif", "tau2-bench", "tau-bench", "healthbench", "verifiers", "openai-chat"]
WITH_SETTINGS = [case for case in LOGS if KEY in str(LOGS[case])]
# These read their one file as another format does, whose damaged bytes are tried.
_READ_ALIKE = ("vitabench", "otel", "langfuse", "nemo-gym", "swe-agent", "openhands", "mini-swe-agent bare")
DAMAGED = [case for case in LOGS if not case.startswith(_READ_ALIKE)]


def module_of(case):
    return next(one for one in FORMATS if case.split()[0] == one.NAME)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


def changed(value, path, new):
    """Ellipsis removes what is there."""
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = changed(value[path[0]], path[1:], new)
    if copy[path[0]] is ...:
        del copy[path[0]]
    return copy


def read_or_refused(case, files):
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder), files)
        try:
            detected(path)
            found = read(path, module_of(case))
        except BadInput as error:
            assert any(str(Path(folder, name)) in str(error) for name in files)
            return None
    for fact in (*found.rollouts, *found.verdicts, *found.tasks.values(), *found.rubrics.values()):
        fact.model_dump_json()
    return found


@pytest.mark.parametrize("case", LOGS)
def test_a_log_is_recognised_by_its_format_alone(case, tmp_path):
    path = write(tmp_path, LOGS[case])
    assert [one for one in FORMATS if one.recognises(Source(path))] == [module_of(case)]
    assert all(place.startswith(str(tmp_path)) for place in read(path).places)


@pytest.mark.parametrize(
    "files",
    [
        {"table.jsonl": [{"rollout": "a", "rubric": "b", "outcome": "pass", "prompt": "?", "reward": 1}]},
        {"tasks.jsonl": [{"question": "2+2?", "answer": "4"}]},
        {"table.csv": b"rollout,rubric,outcome\n"},
        {"sheet.xlsx": logs.zipped([("xl/workbook.xml", "")])},
        {"config.json": {"lr": 0.1}},
    ],
    ids=lambda files: next(iter(files)),
)
def test_other_files_are_left_alone(files, tmp_path):
    assert detected(write(tmp_path, files)) is None
    assert detected(tmp_path) is None


@pytest.mark.parametrize("case", [case for case in LOGS if case not in ("healthbench", "verl")])
def test_tool_calls_come_out_alike(case, tmp_path):
    rollout = read(write(tmp_path, LOGS[case])).rollouts[0]
    assert rollout.messages[rollout.prompt_messages - 1 :] == CHAT
    assert rollout.tools == (None if case.startswith(("tau", "vita", "swe", "mini")) else [TOOL])


@pytest.mark.parametrize("case", LOGS)
def test_ids_are_distinct_and_survive_a_move_and_a_new_layout(case, tmp_path):
    ids = read(write(tmp_path / "here", LOGS[case])).ids
    moved = write(tmp_path / "there", LOGS[case], indent=2)
    assert len(set(ids)) == len(ids)
    assert read(moved.rename(moved.with_name("renamed"))).ids == ids


@pytest.mark.parametrize("case", ["verifiers", "tau-bench", "openai-chat", "verl"])
def test_ids_survive_appending_and_differ_between_logs(case, tmp_path):
    name, (first, second) = next(iter(LOGS[case].items()))
    ids = read(write(tmp_path, {name: [first, second]})).ids
    assert read(write(tmp_path, {name: [first, second, first]})).ids[:2] == ids
    assert set(read(write(tmp_path, {name: [first | {"seed": "other"}, second]})).ids).isdisjoint(ids)


@pytest.mark.parametrize("case", WITH_SETTINGS)
def test_keys_in_settings_are_found(case, tmp_path):
    assert read(write(tmp_path, LOGS[case])).secrets == {KEY}


@pytest.mark.parametrize("case", LOGS)
@given(data=st.data())
def test_odd_values_are_read_or_refused(case, data):
    files = LOGS[case]
    path = data.draw(st.sampled_from([path for path in places_in(files) if len(path) > 1]))
    read_or_refused(case, changed(files, path, data.draw(st.sampled_from([..., *ODD_VALUES]))))


@pytest.mark.parametrize("case", DAMAGED)
@given(data=st.data())
def test_a_changed_byte_is_read_or_refused(case, data):
    name = data.draw(st.sampled_from(list(LOGS[case])))
    content = bytearray(logs.content_of(name, LOGS[case][name]))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    read_or_refused(case, LOGS[case] | {name: bytes(content)})


@pytest.mark.parametrize("case", DAMAGED)
@given(data=st.data())
def test_a_cut_file_is_refused(case, data):
    name = data.draw(st.sampled_from(list(LOGS[case])))
    content = logs.content_of(name, LOGS[case][name])
    end = data.draw(st.integers(1, len(content) - 2).filter(lambda end: b"\n" not in content[end - 1 : end + 1]))
    assert read_or_refused(case, LOGS[case] | {name: content[:end]}) is None


@pytest.mark.parametrize("case", ["inspect", "tau2-bench", "healthbench"])
def test_two_logs_in_one_file_are_refused(case, tmp_path):
    path = write(tmp_path, LOGS[case])
    path.write_text(path.read_text() * 2)
    with pytest.raises(BadInput, match="line 2: there is more after the log's end"):
        read(path)


def test_a_refusal_names_the_line_and_the_cause(tmp_path):
    path = write(tmp_path, {"chats.jsonl": [{"messages": CHAT}, {"messages": [CHAT[0], {"content": "4"}]}]})
    with pytest.raises(BadInput, match=r"chats\.jsonl, line 2: messages: message 2 has no role"):
        read(path)


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("case", ["inspect", "tau2-bench", "healthbench", "tau-bench", "verifiers", "verl"])
def test_a_large_log_is_not_held_whole(case, tmp_path):
    name, log = next(iter(LOGS[case].items()))
    lists = {
        "inspect": ("samples",),
        "tau2-bench": ("simulations",),
        "healthbench": ("metadata", "example_level_metadata"),
    }
    records = log
    for key in lists.get(case, ()):
        records = records[key]
    path = write(tmp_path, {name: changed(log, lists.get(case, ()), [records[0] | {"pad": "x" * 200_000}] * 150)})
    tracemalloc.start()
    try:
        assert sum(1 for _ in detected(path).read(Source(path))) == 150
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("name", WITH_PUBLIC_LOGS)
def test_public_logs_give_their_figures(name, public_data, cli):
    cases = [case for case in json.loads((public_data / "expected.json").read_text()) if case["format"] == name]
    assert cases
    for number, case in enumerate(cases):
        run = ("--run", f"run-{number}", "--json")
        assert cli("import", public_data / case["file"], *run).status == 0
        found = cli("stats", *run).json
        if "passed" in case:
            found["passed"] = sum(rubric["passed"] for rubric in cli("rubrics", *run).json)
        pairs = [(case, found)]
        if "excluding_oracle" in case:
            (agent,) = (row for row in cli("stats", "--by", "policy", *run).json if row["policy"] != "oracle")
            pairs.append((case["excluding_oracle"], agent))
        for expected, figures in pairs:
            for figure in expected.keys() & figures.keys():
                assert figures[figure] == pytest.approx(expected[figure], abs=1e-6), (case["file"], figure)
    assert cli("import", public_data / case["file"], *run).json["added"] == 0


def test_every_format_has_a_sample_among_the_logs():
    assert [one.NAME for one in FORMATS if one not in map(module_of, LOGS)] == ["trl"], "only its logs are not JSON"
