"""What many workers cost: each other, a reader beside them, and whoever opens their ledger afterwards."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from measuring import COMMAND, ask, measure

from .bench import Bench, Row, Target, require

_TRIES_OF_A_SHORT_COMMAND = 3
_BEHIND = 40


def _commits(bench: Bench) -> Row:
    many, commits = (3, 6) if bench.small else (30, 300)

    def trial(workers: int) -> float:
        with bench.folder() as folder:
            figures = bench.ours("workers_commit", workers, commits, folder)
        require(figures["rollouts"] == commits, f"{workers} workers recorded {figures['rollouts']} of {commits}.")
        return 1000 * figures["seconds"]

    ms = bench.rounds({"many": partial(trial, many), "one": partial(trial, 1)})
    work = f"A one-rollout commit among {many} workers, ms of CPU"
    return Row(work, ms["many"], "one worker", ms["one"], Target(3, at_most=True))


def _closing(bench: Bench) -> Row:
    steps = 1 if bench.small else 40
    ledgers = {"large": bench.scratch / "large", "tenth": bench.scratch / "tenth"}
    bench.ours("workers_prepare", "steps", 10 * steps, ledgers["large"])
    bench.ours("workers_prepare", "steps", steps, ledgers["tenth"])
    recorded = dict.fromkeys(ledgers, 0)

    def trial(size: str) -> float:
        recorded[size] += 1
        figures = bench.ours("workers_close", ledgers[size], recorded[size])
        require(figures["rollouts"] == recorded[size], "a rollout was lost at closing.")
        return figures["seconds"]

    def tried(size: str) -> float:
        return median(trial(size) for _ in range(1 if bench.small else _TRIES_OF_A_SHORT_COMMAND))

    seconds = bench.rounds({size: partial(tried, size) for size in ledgers})
    large, tenth = (f"{(ledger / 'ledger.duckdb').stat().st_size / 1e6:.0f} MB" for ledger in ledgers.values())
    work = f"Recording one rollout and closing, beside a database of {large}, s"
    return Row(work, seconds["large"], f"a ledger a tenth the size ({tenth})", seconds["tenth"], Target(1.5, True))


def _behind(bench: Bench, form: str, of: str) -> Iterator[Row]:
    """A writer publishes as it goes, unless it commits without a pause. So the older file is put back by hand."""
    ledger = bench.scratch / form
    files = {name: bench.scratch / f"{name}.duckdb" for name in ("older", "current")}
    behind = 2 if bench.small else _BEHIND
    for file in files.values():
        bench.ours("workers_prepare", form, behind, ledger)
        shutil.copy(ledger / "ledger.duckdb", file)

    def stats() -> float:
        return measure(*COMMAND, "stats", "--ledger", ledger).seconds

    def trial(file: Path) -> tuple[float, float]:
        """The seconds of the first report, and of the next."""
        tries = []
        for _ in range(1 if bench.small else _TRIES_OF_A_SHORT_COMMAND):
            shutil.copy(file, ledger / "ledger.duckdb")
            tries.append((stats(), stats()))
        return median(first for first, _ in tries), median(second for _, second in tries)

    expected = ask(ledger, "stats")
    shutil.copy(files["older"], ledger / "ledger.duckdb")
    require(ask(ledger, "stats") == expected, "a reader that was behind gave other totals.")
    seconds = bench.rounds({name: partial(trial, file) for name, file in files.items()})
    works = (
        f"Cold `stats` with the database {behind} commits behind, each of {of}, s",
        "The next cold `stats` there, s",
    )
    for position, work in enumerate(works):
        older, current = ([pair[position] for pair in seconds[name]] for name in files)
        yield Row(work, older, "a current database", current, Target(1.5, at_most=True))


def _opening(bench: Bench) -> Row:
    count = 300 if bench.small else 100_000
    ledgers = {form: bench.scratch / form for form in ("singly", "whole")}
    for form, ledger in ledgers.items():
        bench.ours("workers_prepare", form, count, ledger)
    trials = bench.rounds({form: partial(bench.ours, "workers_stats", one, "bench") for form, one in ledgers.items()})
    stats = [trial["stats"] for of_form in trials.values() for trial in of_form]
    require(stats[0]["rollouts"] == count and all(one == stats[0] for one in stats), "the two ledgers' totals differ.")
    singly, whole = ([trial["seconds"] for trial in trials[form]] for form in ledgers)
    work = f"Opening and `stats` after {count:,} one-rollout commits, s"
    return Row(work, singly, "the same facts in 100 commits", whole, Target(2, at_most=True))


def compare(bench: Bench) -> Iterator[Row]:
    yield _commits(bench)
    yield from _behind(bench, "transcripts", "10 MB of transcripts")
    yield from _behind(bench, "steps", "3,840 verdicts with reasons")
    yield _closing(bench)
    yield _opening(bench)
