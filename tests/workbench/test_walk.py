"""docs/workbench.md from top to bottom, with a script for the model and another for the person who labels."""

import csv
import json
import re

import pytest

from support.scripted_judge import completion, sensibly
from support.walks import blocks_of, follow, page_text

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

CHANGES = re.compile("book_|cancel_|update_")


def said_yes_first(messages):
    """Whether the customer's last words before each change hold a yes. None if nothing is changed."""
    answers, last = [], ""
    for message in messages:
        last = message["content"] if message["role"] == "user" else last
        if any(CHANGES.match(call["function"]["name"]) for call in message.get("tool_calls", ())):
            answers.append("yes" in last.casefold())
    return all(answers) if answers else None


def as_the_page_supposes(request):
    """Under the first wording, it passes an agent that ever used the word "confirm"."""
    rubrics = request.data("rubrics")
    if not rubrics or rubrics[0]["id"] != "confirms-first":
        return sensibly(request)
    messages = request.data("transcript")
    passed = said_yes_first(messages)
    if passed is not None and "Asks" in rubrics[0]["criterion"]:
        passed = any("confirm" in (one.get("content") or "") for one in messages[-8:] if one["role"] == "assistant")
    return completion({"confirms-first": {"applicable": passed is not None, "pass": passed, "cites": [2]}})


def fill_in(sheet, cli):
    with sheet.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        row["outcome"] = "pass" if said_yes_first(cli("show", row["rollout"], "--json").json["messages"]) else "fail"
    with sheet.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_the_walk(cli, public_data, judge_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpt-4o-airline.json").symlink_to(public_data / "tau-bench/gpt-4o-airline.json")
    judge_server.answer = as_the_page_supposes
    page = page_text("docs/workbench.md").replace("http://localhost:8000/v1", judge_server.url)
    commands, _, python = page.partition("## In Python")
    follow(commands, cli, after=lambda command: "--to labels.csv" in command and fill_in(tmp_path / "labels.csv", cli))
    judged, _ = sorted(cli("calibrate", "--older-labels", "--json").json, key=lambda row: row["version"])
    exec(blocks_of(python)[0].text, names := {})
    truth = cli("rubrics", "--json").json[-1]
    assert (truth["version"], truth["passed"] + truth["failed"] + truth["not_applicable"]) == (2, 200)
    assert judged["low"] < truth["pass_rate"] < judged["high"]
    assert names["tried"]["current"]["agreement"] < names["tried"]["candidate"]["agreement"] == 1
    good = [json.loads(line) for line in (tmp_path / "good.jsonl").read_text("utf-8").splitlines()]
    assert good and all(said_yes_first(row["messages"]) for row in good)
    assert names["candidates"] and (tmp_path / "pairs.jsonl").stat().st_size
