"""Usage: steps|transcripts|whole|singly COUNT LEDGER. Makes a ledger for the workers' comparisons, untimed."""

import os
import sys
from hashlib import sha256
from pathlib import Path
from random import Random

import polars as pl
from workload import ROLLOUTS, RUBRICS, answer, one_rollout, step_of

from rubricdb.ledger import Ledger
from rubricdb.ledger.log.blob import seal
from rubricdb.ledger.log.blocks import to_tables
from rubricdb.ledger.log.store import CommitStore
from rubricdb.schemas import Rollout, Verdict

_BLANK_SEAL = b"0" * 64
_SEAL_MARK = b'"seal":"'


def record_steps(count: int, location: Path, rollouts: int = ROLLOUTS, transcript_bytes: int = 0) -> None:
    """Adds steps to the run "busy", a commit each. Every verdict has a reason of 200 characters."""
    messages = [{"role": "assistant", "content": Random(0).randbytes(transcript_bytes // 2).hex()}]
    with Ledger.open(location) as ledger:
        run = ledger.run("busy")
        first = 1 + max((row["step"] for row in ledger.runs()), default=0)
        for step in range(first, first + count):
            random = Random(step)
            rows = [one_rollout(step * rollouts + number).rollouts[0] for number in range(rollouts)]
            verdicts = [
                (row["id"], f"rubric-{number}", "pass", random.randbytes(100).hex())
                for row in rows
                for number in range(RUBRICS)
            ]
            frame = pl.DataFrame(verdicts, ["rollout", "rubric", "outcome", "reason"], orient="row")
            run.record([row | {"step": step, "messages": messages} for row in rows], frame)
            run.flush()
        ledger.database_file()


def record_transcripts(count: int, location: Path) -> None:
    """Adds commits of 32 rollouts and 10 MB of text."""
    record_steps(count, location, rollouts=32, transcript_bytes=320_000)


def record_whole(count: int, location: Path) -> None:
    """Records so many rollouts in 100 commits."""
    with Ledger.open(location) as ledger:
        run = ledger.run("bench")
        for first in range(0, count, count // 100):
            facts = [one_rollout(number) for number in range(first, first + count // 100)]
            run.record([one for step in facts for one in step.rollouts], [v for step in facts for v in step.verdicts])
            run.flush()


class Template:
    """A worker's commit, of which others are made by changing its bytes. Encoding each anew would take minutes."""

    def __init__(self, number: int, chain: str) -> None:
        facts = one_rollout(number)
        place = {"run": "bench", "step": step_of(number)}
        rollouts = [Rollout(**row | place) for row in facts.rollouts]
        verdicts = [Verdict(**row | place, version=1) for row in facts.verdicts]
        self._texts = self._varying(number, chain)
        data = seal(to_tables(rollouts + verdicts), key=rollouts[0].id, driver=None, seen=number, seen_chain=chain)
        self._start = data.rfind(_SEAL_MARK) + len(_SEAL_MARK)
        self._data = data[: self._start] + _BLANK_SEAL + data[self._start + len(_BLANK_SEAL) :]

    @staticmethod
    def _varying(number: int, chain: str) -> list[bytes]:
        (rollout,) = one_rollout(number).rollouts
        return [text.encode() for text in (rollout["id"], rollout["task"], f'"seen":{number},', chain)]

    def commit(self, number: int, chain: str) -> tuple[bytes, str]:
        """The bytes and the seal of the commit of another rollout, which differs from this one only in id and task."""
        data = self._data
        for old, new in zip(self._texts, self._varying(number, chain), strict=True):
            data = data.replace(old, new)
        digest = sha256(data).hexdigest()
        return data[: self._start] + digest.encode() + data[self._start + len(digest) :], digest


def record_singly(count: int, location: Path) -> None:
    """Records the same rollouts in a commit each. Rollout N is in commit N + 1."""
    with Ledger.open(location) as ledger:
        ledger.run("bench").record(*one_rollout(0))
    store = CommitStore(location)
    chain = sha256(_BLANK_SEAL + store.read(1).footer.seal.encode()).hexdigest()
    templates: dict[tuple[int, ...], Template] = {}
    for number in range(1, count):
        alike = (step_of(number), number % 2, len(str(number)))
        if alike not in templates:
            templates[alike] = Template(number, chain)
        data, digest = templates[alike].commit(number, chain)
        store.path(number + 1).parent.mkdir(exist_ok=True)
        store.path(number + 1).write_bytes(data)
        chain = sha256((chain + digest).encode()).hexdigest()
    with Ledger.open(location) as ledger:
        ledger.database_file()


os.fsync = lambda descriptor: None  # pyright: ignore[reportAttributeAccessIssue]
FORMS = {"steps": record_steps, "transcripts": record_transcripts, "whole": record_whole, "singly": record_singly}
FORMS[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
answer()
