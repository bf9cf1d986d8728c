"""Freezes a ledger of today's events beside the older ones: `PYTHONPATH=tests python -m support.freezing NAME`."""

import base64
import contextlib
import json
import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from rubricdb.importers import import_files
from rubricdb.judges import LlmJudge, LlmReflector
from rubricdb.ledger import Ledger, copy, verify
from rubricdb.ledger.log.blob import seal, seal_part
from rubricdb.ledger.log.blocks import to_tables
from rubricdb.ledger.log.files import FileLog
from rubricdb.ledger.log.kafka.chunks import Chunk
from rubricdb.ledger.rules.recipes import recipe_names
from rubricdb.schemas import Episode, Rollout, Rubric, Task, Verdict
from rubricdb.schemas.facts import DriverClaimed, PathImported, RunStarted

from support import toy
from support.commits import in_pieces
from support.frozen import FROZEN, answers
from support.processes import rubricdb, setting
from support.scripted_judge import ScriptedJudge
from support.servers import serving

TABLE = "rollout,task,step,reward,rubric,outcome\nr1,t1,1,1,brief,pass\nr2,t1,1,0,brief,fail\n"
TOKENS = {"token_ids": [5, 6], "loss_mask": [False, True], "logprobs": [0.0, -0.5]}
SIMULATED = {
    "arise": (4, "lifecycle.every=2", "lifecycle.max_added=2", "lifecycle.retire_at=0.6", "lifecycle.activate_at=0.58"),
    "arise-rl": (2, "lifecycle.generator_steps=1", "lifecycle.generator_batch=2"),
    "ruscarl": (2,),
    "skill-library": (3,),
}


def _simulate(folder):
    for recipe in recipe_names():
        steps, *settings = SIMULATED.get(recipe, (1,))
        sizes = ("--steps", steps, "--batch", 2, "--group", 4, "--tasks", 4)
        rubricdb("simulate", "--recipe", recipe, "--run", recipe, *sizes, *setting(*settings), "--ledger", folder)


def _with_tokens(requests):
    return [Episode(messages=one.messages, reward=one.reward, **TOKENS) for one in toy.policy(requests)]


def _drive(ledger):
    """A model's calls, a branch, changed settings and people's decisions."""
    with serving(ScriptedJudge()) as url:
        judge = LlmJudge(url, "scripted")
        given = {"judge": judge, "reflector": LlmReflector(judge), "policy": _with_tokens, "eval_tasks": ["Held out"]}
        toy.train(toy.drive(ledger, **given), 3, checkpoint_at=[2])
        run, why = ledger.run("toy"), {"reason": "To have one.", "by": "tester"}
        run.add_rubric("kind", "Is kind.", skill="Be kind.", **why)
        run.set_verdict("1-0000-0", "tidy", "fail", **why)
        run.distrust_judge("main", steps=(1, 1), **why)
        driver = toy.drive(ledger, {"lifecycle.retire_at": 0.95}, **given)
        toy.train(driver, 3, checkpoint_at=[3])
        driver.evaluate()
        run.tag("baseline", **why)


def _record(ledger):
    said = [{"role": "user", "content": "Grüß dich 👋"}, {"role": "assistant", "content": "The key is made-up-key."}]
    ledger.run("recorded/ü").record(
        [Rollout(id="r1", task="t1", reward=0.9, messages=said)],
        [Verdict(rollout="r1", rubric="brief", outcome="pass", score=0.75, raw="Yes.")],
        tasks=[Task(id="t1", prompt="Greet.", types=["chat"])],
        rubrics=[Rubric(id="brief", criterion="Is brief.", tags=["style"])],
    )
    ledger.flush()
    with in_pieces():
        ledger.run("pieces").record(
            [Rollout(id=f"r{n}", task="t", reward=n, messages=said[: n + 1], **TOKENS) for n in range(2)],
            [Verdict(rollout="r0", rubric="brief", outcome="pass", raw="Yes.")],
        )
        ledger.flush()
    Path("imported.csv").write_text(TABLE)
    with patch("rubricdb.ledger.ingest.importing.commit.PART_BYTES", 1):
        import_files(ledger, ["imported.csv"])


def _topic(folder):
    """Records of each fate, written by hand. The commits that they come to are put in `folder`."""
    records, log = [], FileLog(folder, may_be_new=True)

    def chunks(data, count=1, **last):
        attempt, size = os.urandom(16).hex(), -(-len(data) // count)
        pieces = [data[start : start + size] for start in range(0, len(data), size)]
        return [Chunk(attempt, n, count, piece, **last if n == count - 1 else {}) for n, piece in enumerate(pieces)]

    def refused(key, event, driver=None):
        return seal(to_tables([event]), key=key, driver=driver, seen=0, seen_chain="0" * 64)

    def kept(key, event, **options):
        return log.read(log.append(to_tables([event]), key, **options)).data

    def rollout(id_, **fields):
        return Rollout(run="x", id=id_, task="t", **fields)

    records += chunks(kept("start", RunStarted(run="x", source="record", package_version="0")))
    records += chunks(refused("killed", rollout("killed")), 3)[:2]
    sooner = chunks(kept("a", rollout("a")), 2, first_offset=4, checked_to=1)
    later = chunks(kept("b", rollout("b")), 2, first_offset=3, checked_to=1)
    records += [later[0], sooner[0], later[0], sooner[1], later[1], later[1]]
    records += chunks(refused("a", rollout("the same key")))
    records += chunks(refused("a clash", rollout("a", reward=1)), checked_to=1)
    records += chunks(refused("a copy", rollout("out of place")), number=2)
    records += chunks(kept("x/driver/2", DriverClaimed(run="x", number=2, nonce="n")))
    records += chunks(refused("too late", rollout("of an older driver"), "x/driver/1"))
    records += chunks(refused("after a decision", rollout("unchecked")), checked_to=3)
    part, data = seal_part(Rollout, to_tables([rollout("in a part")])[Rollout])
    (folder / "part").write_bytes(data)
    imported = PathImported(run="x", path="rows.csv", format="table", package_version="0")
    records += [*chunks(data), *chunks(kept("import", imported, parts={part: folder / "part"}), checked_to=4)]
    with in_pieces():
        first_blob = kept("pieces", rollout("in a piece", **TOKENS))
    (piece,) = log.read(log.chain.head).footer.pieces
    records += [*chunks(log.read_part(piece).data), *chunks(first_blob)]
    records += chunks(kept("a rubric", Rubric(run="x", id="new")))
    before_it = log.chain.head - 1
    verdict = Verdict(run="x", rollout="a", rubric="new", outcome="pass")
    records += chunks(refused("on that rubric", verdict), checked_to=before_it, by_ids=True)
    records += chunks(kept("on other ids", rollout("c")), checked_to=before_it, by_ids=True)
    return [
        {"key": key.decode(), "value": base64.b64encode(value).decode()} for key, value in map(Chunk.encoded, records)
    ]


def freeze(target):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        _simulate("whole")
        with Ledger.open("whole") as ledger:
            _drive(ledger)
            toy.finish_with_a_worker(ledger)
            _record(ledger)
        # The folder that the table was in goes the same way as the key.
        copy("whole", "redacted", redact=["made-up-key", scratch])
        shutil.copytree("redacted/commits", target / "ledger/commits")
        records = _topic(Path("topic"))
        with closing(Ledger.open("redacted")) as ledger:
            expected = {"verify": verify("redacted"), "topic": verify("topic"), "answers": answers(ledger)}
    (target / "topic.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    freeze(FROZEN / sys.argv[1])
