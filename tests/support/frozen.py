"""The ledgers that releases have left behind. They never change."""

import base64
import json
import shutil

from support.processes import REPOSITORY

FROZEN = REPOSITORY / "tests/compatibility/frozen"


def thawed(name, folder):
    """A copy, since opening a ledger may write its database."""
    return shutil.copytree(FROZEN / name / "ledger", folder)


def expected_of(name):
    return json.loads((FROZEN / name / "expected.json").read_text("utf-8"))


def topic_records(name):
    rows = map(json.loads, (FROZEN / name / "topic.jsonl").read_text("utf-8").splitlines())
    return [(row["key"].encode(), base64.b64decode(row["value"])) for row in rows]


def answers(ledger):
    """What every later release must find in it, in JSON's own types."""
    found = {"events": dict(ledger.sql("SELECT type, count(*) FROM events GROUP BY type ORDER BY type").rows())}
    for row in ledger.runs(archived=True):
        run = ledger.run(row["run"])
        stats, replayed = run.stats(), run.replay()
        found[row["run"]] = {
            "place": [row["step"], row["branch"]],
            "totals": [stats["rollouts"], stats["verdicts"], round(stats["mean_reward"], 9)],
            "rubrics": " ".join("{id}:{status}:{passed}:{failed}".format(**rubric) for rubric in run.rubrics()),
            "last_words": str(run.show(run.rollouts()[0]["id"])["messages"][-1:]),
            "replayed": [replayed["decisions"], replayed["mismatches"]],
        }
    return found
