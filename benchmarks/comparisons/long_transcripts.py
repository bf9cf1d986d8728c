"""Steps of rollouts with 50,000 tokens each: recording them, reading them back, and what grows with their number."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from contenders.long_workload import TOKENS
from measuring import COMMAND, Cost, measure

from .bench import CONTENDERS, Bench, Row, Target, require

_FLAT = Target(1.3, at_most=True)
_MOST_BYTES_PER_TOKEN = 30


def _speeds(bench: Bench, count: int) -> Iterator[Row]:
    def trial(contender: str, work: str) -> dict[str, float]:
        with bench.folder() as folder:
            written = bench.ours(contender, work, count, folder)
            require(written["rollouts"] == count, f"{contender} stored {written['rollouts']} of {count} rollouts.")
            read = {} if work == "jsonl" else bench.ours(contender, "read", count, folder)
            return {"write": written["seconds"], "read": read.get("seconds", 0), "checksum": read.get("checksum", 0)}

    files = {work: partial(trial, "long_files", work) for work in ("jsonl", "parquet")}
    results = bench.rounds({"ours": partial(trial, "long_rubricdb", "write"), **files})
    require(results["ours"][0]["checksum"] == results["parquet"][0]["checksum"], "other ids were read back.")

    def speed(name: str, work: str) -> list[float]:
        return [count * TOKENS / 1e6 / one[work] for one in results[name]]

    recording = f"Record {count} long rollouts, million tokens/s", speed("ours", "write")
    yield Row(*recording, "JSON Lines with fsync", speed("jsonl", "write"), Target(10))
    yield Row(*recording, "PyArrow's zstd Parquet with fsync", speed("parquet", "write"), Target(0.6))
    reading = "Read them back as tensors, million tokens/s", speed("ours", "read")
    yield Row(*reading, "PyArrow reading that file", speed("parquet", "read"), Target(0.5))


def _costs(bench: Bench, count: int) -> dict[str, Cost]:
    def work(name: str, ledger: Path) -> Cost:
        return measure(sys.executable, CONTENDERS / "long_rubricdb.py", name, str(count), ledger)

    with bench.folder() as folder:
        recorded = folder / "recorded"
        driven = folder / "driven"
        work("write", recorded)
        return {
            "drive": work("drive", driven),
            "record": work("stream", folder / "streamed"),
            "`show` of one": measure(*COMMAND, "show", "1-0000-0", "--ledger", driven),
            "`why` of one": measure(*COMMAND, "why", "1-0000-0", "--ledger", driven),
            "Sending one again": work("resend", recorded),
            "export": measure(*COMMAND, "export", folder / "rollouts.jsonl", "--rollouts", "--ledger", recorded),
        }


def _growth(bench: Bench, few: int, many: int) -> Iterator[Row]:
    results = bench.rounds({str(count): partial(_costs, bench, count) for count in (few, many)})

    def figures(count: int, name: str, field: str) -> list[float]:
        return [getattr(costs[name], field) for costs in results[str(count)]]

    def row(work: str, name: str, field: str, target: Target | None = _FLAT) -> Row:
        return Row(work, figures(many, name, field), f"of {few}", figures(few, name, field), target)

    step = row(f"A driven step of {many}, peak MB", "drive", "megabytes", None)
    yield step
    growth = [
        (more - less) * 2**20 / ((many - few) * TOKENS) for more, less in zip(step.ours, step.theirs, strict=True)
    ]
    limit = [_MOST_BYTES_PER_TOKEN] * len(growth)
    yield Row("The same, in more bytes for each token", growth, "the target", limit, Target(1, at_most=True))
    yield row(f"`record` of {many} in calls of 32, peak MB", "record", "megabytes")
    for name in ("`show` of one", "`why` of one", "Sending one again"):
        yield row(f"{name} of {many}, s", name, "seconds")
        yield row(f"{name} of {many}, peak MB", name, "megabytes")
    yield row(f"`export` of {many}, peak MB", "export", "megabytes")


def compare(bench: Bench) -> Iterator[Row]:
    many = 64 if bench.small else 320
    yield from _speeds(bench, many)
    yield from _growth(bench, 32, many)
