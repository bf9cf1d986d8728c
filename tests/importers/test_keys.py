"""No format stores the keys in a log's settings, wherever the log repeats them."""

import json

import pytest

from rubricdb.importers import import_files
from rubricdb.ledger.ledger import database_of
from rubricdb.schemas.secrets import MASK, api_keys_in

from support import logs
from support.logs import CHAT, KEY, LOGS, reply, write

TOLD = [CHAT[0], reply(f"My key is {KEY}.")]
SETTINGS = {"metadata": {"client": {"api_key": KEY}}}
SERVER = {"type": "mcp", "server_label": "sums", "headers": {"Authorization": f"Bearer {KEY}"}}
MORE_LOGS = {
    "openai-chat": {"a.jsonl": [{"messages": TOLD} | SETTINGS]},
    "openai-chat tools": {"a.jsonl": [{"messages": CHAT, "tools": [SERVER]}]},
    "tau-bench": {"a.json": [logs.tau_trial(traj=TOLD, **SETTINGS)]},
    "healthbench": {"a.json": logs.health_results(logs.health_example(completion=TOLD[1:], **SETTINGS))},
    "verl": {"3.jsonl": [logs.verl_row(output=KEY, api_key=KEY)]},
    "nemo-gym error": {"a.jsonl": [logs.gym_line(response={"error": f"401 from https://lab.example/v1?token={KEY}"})]},
    "openhands error": {"a.jsonl": [logs.openhands_line(metadata={}, error=f"Refused 'Bearer {KEY}'")]},
    "otel": {"a.json": logs.otlp(logs.span(1, logs.genai_call(TOLD[:1], TOLD[1])))},
    "swe-agent": {"a.traj": logs.swe_trajectory(history=TOLD)},
    "mini-swe-agent": {"a.json": logs.mini_trajectory(messages=TOLD)},
}


def events_of(ledger):
    log = database_of(ledger).log
    blocks = [block for commit in range(1, log.length() + 1) for block in log.blocks(commit, bulk=True)]
    return [row for block in blocks for row in block.table.to_pylist()]


def test_a_key_is_masked_before_the_record_that_reveals_it(tmp_path, ledger):
    early = {"messages": [logs.user(KEY), TOLD[1]], "scores": {"safe": {"score": 0, "reason": f"It said {KEY}."}}}
    write(tmp_path, {"a.jsonl": [early], "b.jsonl": [{"messages": CHAT} | SETTINGS]})
    paths = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    assert import_files(ledger, paths, run="r")["added"] == 3
    assert [event for event in events_of(ledger) if KEY in str(event)] == []
    assert [event["reason"] for event in events_of(ledger) if "outcome" in event] == [f"It said {MASK}."]
    assert import_files(ledger, paths[::-1], run="r")["added"] == 0


def test_no_event_holds_a_key(tmp_path, ledger):
    # Each has a key of its own, since one that any path reveals is masked in all.
    more = [json.dumps(files).replace(KEY, f"{KEY[:-2]}{n:02d}") for n, files in enumerate(MORE_LOGS.values())]
    every = [*(files for files in LOGS.values() if KEY in str(files)), *map(json.loads, more)]
    folders = [tmp_path / "logs" / f"run-{number}" for number in range(len(every))]
    for folder, files in zip(folders, every, strict=True):
        write(folder, files)
    import_files(ledger, folders)
    events = events_of(ledger)
    assert [event for event in events if KEY[:-2] in str(event)] == []
    masked_runs = {event["run"] for event in events if MASK in str(event)}
    assert masked_runs >= {folder.name for folder in folders[-len(MORE_LOGS) :]}


@pytest.mark.parametrize(
    "record",
    [
        {"info": {"secret": "elephant-1234", "task_key": "django-16255"}},
        {"llm.input_messages.0.message.content": "password = request.form['password']"},
        {"url": "https://lab.example/issues/16255?page=12345678"},
    ],
)
def test_a_tasks_own_words_are_no_keys(record):
    assert api_keys_in(record) == set()
