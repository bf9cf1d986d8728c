"""Importing a gigabyte of each kind of file, beside DuckDB's COPY of it to Parquet. Each is a new process."""

import json
import random
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
from measuring import COMMAND, Cost, ask, measure

from .bench import Bench, Row, Target, require

_RUBRICS = [f"rubric-{number}" for number in range(8)]
_TEMPLATE_BYTES = 2 * 10**6
_STAMP = "987654321"  # Each copy of the template has its own number in place of this, so no id or text repeats.
_COPY = "import duckdb, sys; duckdb.execute('COPY (FROM query_table($1)) TO $2', sys.argv[1:])"


class Kind(NamedTuple):
    """A kind of file. `lines` gives the lines of the rollout with a number."""

    title: str
    header: str
    lines: Callable[[int], list[str]]
    has_verdicts: bool = True


@cache
def _words() -> str:
    """Made-up words, which compress about as well as real ones."""
    chance = random.Random(0)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(5000)]
    return " ".join(chance.choices(words, [1 / rank for rank in range(1, 5001)], k=1_000_000))


def _prose(chance: random.Random, size: int) -> str:
    start = chance.randrange(len(_words()) - size)
    return _words()[start : start + size - 4] + _STAMP


def _verdicts(number: int, chance: random.Random) -> list[dict[str, str | int]]:
    rollout = {"rollout": f"r-{_STAMP}{number:04d}", "task": f"t-{number // 8}", "step": int(_STAMP)}
    rollout["reward"] = chance.randint(0, 1)
    return [rollout | {"rubric": rubric, "outcome": chance.choice(("pass", "fail"))} for rubric in _RUBRICS]


def _bare_verdicts(number: int) -> list[str]:
    return [",".join(map(str, row.values())) for row in _verdicts(number, random.Random(number))]


def _transcripts(number: int) -> list[str]:
    chance = random.Random(number)
    turns = f"{_prose(chance, 500)},{_prose(chance, 1500)}"
    return [f"{line},{_prose(chance, 200)},{turns}" for line in _bare_verdicts(number)[:2]]


def _reasons(number: int) -> list[str]:
    chance = random.Random(number)
    return [json.dumps(row | {"reason": _prose(chance, 200)}) for row in _verdicts(number, chance)]


def _chat(number: int) -> list[str]:
    chance = random.Random(number)
    messages = [{"role": role, "content": _prose(chance, 600)} for role in ("user", "assistant") * 4]
    return [json.dumps({"messages": messages})]


_HEADER = "rollout,task,step,reward,rubric,outcome"
_KINDS = {
    "transcripts.csv": Kind("CSV with prompts and responses", f"{_HEADER},reason,prompt,response\n", _transcripts),
    "reasons.jsonl": Kind("JSON Lines with reasons", "", _reasons),
    "verdicts.csv": Kind("CSV of bare verdicts", f"{_HEADER}\n", _bare_verdicts),
    "chat.jsonl": Kind("OpenAI chat JSON Lines", "", _chat, has_verdicts=False),
}


def _write(path: Path, kind: Kind, size: int) -> tuple[int, int]:
    """Writes a file of at least this size, and returns its numbers of rollouts and of rows."""
    rollouts = _TEMPLATE_BYTES // len("\n".join(kind.lines(0)))
    template = "".join(f"{line}\n" for number in range(rollouts) for line in kind.lines(number)).encode()
    copies = 0
    with path.open("wb") as file:
        file.write(kind.header.encode())
        while file.tell() < size:
            copies += 1
            file.write(template.replace(_STAMP.encode(), b"%d" % (1000 + copies)))
    return copies * rollouts, copies * template.count(b"\n")


def _import(bench: Bench, path: Path, expected: dict[str, int]) -> Cost:
    with bench.folder() as folder:
        cost = measure(*COMMAND, "import", path, "--ledger", folder)
        counts = ", ".join(f"(SELECT count(*) FROM {table}) AS {table}" for table in expected)
        found = ask(folder, "sql", f"SELECT {counts}")
    require(found == [expected], f"{path.name} holds {expected}, and the ledger {found}.")
    return cost


def _copy(bench: Bench, path: Path, rows: int) -> Cost:
    with bench.folder() as folder:
        cost = measure(sys.executable, "-c", _COPY, path, folder / "copy.parquet")
        found = pq.read_metadata(folder / "copy.parquet").num_rows
    require(found == rows, f"{path.name} has {rows} rows, and DuckDB's copy {found}.")
    return cost


def compare(bench: Bench) -> Iterator[Row]:
    megabytes = 5 if bench.small else 1000
    for name, kind in _KINDS.items():
        path = bench.scratch / name
        rollouts, rows = _write(path, kind, megabytes * 10**6)
        expected = {"rollouts": rollouts, "verdicts": rows if kind.has_verdicts else 0}
        trials = {"ours": partial(_import, bench, path, expected), "copy": partial(_copy, bench, path, rows)}
        costs = bench.rounds(trials)
        path.unlink()
        work = f"Importing {megabytes:,} MB of {kind.title}"
        ours, theirs = ([cost.seconds for cost in costs[side]] for side in trials)
        yield Row(f"{work}, s", ours, "DuckDB's `COPY` to Parquet", theirs, Target(6, at_most=True))
        peaks = [cost.megabytes for cost in costs["ours"]]
        yield Row(f"{work}, peak MB", peaks, "1 GB", [1024] * len(peaks), Target(1, at_most=True))
